package proof

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/svm-controller/svm-controller/internal/census"
)

// Safety says whether the old key or version can be dropped.
type Safety string

// One unsafe finding outweighs any number of unknown ones.
const (
	Safe    Safety = "Safe"
	Unknown Safety = "Unknown"
	Unsafe  Safety = "NotSafe"
)

// Report is the answer of Verify. Its JSON form is the plugin's output.
type Report struct {
	Judgement `json:",inline"`
	// Method is "api" or "etcd".
	Method     string    `json:"method"`
	APIServers int       `json:"apiServers"`
	Resources  []Finding `json:"resources"`
	// StalePaths are the etcd keys of values under an old key that belong to none of the Resources.
	StalePaths []string `json:"stalePaths,omitempty"`
	Warnings   []string `json:"warnings,omitempty"`
}

// Judgement is a verdict, with the reasons for anything but Safe.
type Judgement struct {
	Verdict Safety   `json:"verdict"`
	Reasons []string `json:"reasons,omitempty"`
}

// Finding is about one resource.
type Finding struct {
	Resource     string `json:"resource"`
	Judgement    `json:",inline"`
	Objects      int      `json:"objects"`
	Stored       []Stored `json:"stored"`
	Stale        int      `json:"stale"`
	StaleObjects []string `json:"staleObjects,omitempty"`
	Undecided    int      `json:"undecided,omitempty"`
}

// Stored counts the objects in one form.
type Stored struct {
	census.Form `json:",inline"`
	Objects     int  `json:"objects"`
	Stale       bool `json:"stale"`
}

func (j *Judgement) lower(to Safety) {
	if to == Unsafe || j.Verdict == Safe {
		j.Verdict = to
	}
}

func (j *Judgement) objectf(verdict Safety, format string, args ...any) {
	j.lower(verdict)
	j.Reasons = append(j.Reasons, fmt.Sprintf(format, args...))
}

func (r *Report) warnf(format string, args ...any) {
	if warning := fmt.Sprintf(format, args...); !slices.Contains(r.Warnings, warning) {
		r.Warnings = append(r.Warnings, warning)
	}
}

func (f *Finding) record(count census.Count, query census.Query) {
	f.Objects, f.Stale, f.StaleObjects, f.Undecided = count.Objects, count.Stale, count.StaleObjects, count.Undecided
	for form, objects := range count.Forms {
		f.Stored = append(f.Stored, Stored{Form: form, Objects: objects, Stale: query.Excludes(form)})
	}
	slices.SortFunc(f.Stored, func(a, b Stored) int {
		return cmp.Or(cmp.Compare(a.String(), b.String()), cmp.Compare(a.APIVersion, b.APIVersion))
	})
	if count.Stale > 0 {
		f.objectf(Unsafe, "stale objects: %d of %d", count.Stale, count.Objects)
	}
	if count.Undecided > 0 {
		f.objectf(Unknown, "undecided objects: %d of %d: %s", count.Undecided, count.Objects, count.Doubt)
	}
}
