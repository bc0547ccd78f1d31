package assurance

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/svm-controller/svm-controller/internal/encryption"
	"github.com/svm-controller/svm-controller/internal/storage"
)

// Safety says whether the old key or version can be dropped.
type Safety string

// One unsafe finding outweighs any number of unknown ones.
const (
	Safe    Safety = "Safe"
	Unknown Safety = "Unknown"
	Unsafe  Safety = "NotSafe"
)

// Report is the answer of verify.
type Report struct {
	Judgement
	// FromEtcd means that values were read from etcd, and not counted through the API.
	FromEtcd   bool
	APIServers int
	Resources  []Finding
	// StalePaths are the etcd keys of values under an old key that belong to none of the Resources.
	StalePaths []string
	Warnings   []string
}

// Judgement is a verdict, with the reasons for anything but Safe.
type Judgement struct {
	Verdict Safety
	Reasons []string
}

// Finding is about one resource.
type Finding struct {
	Judgement
	Resource string
	Count    storage.Count
	Stored   []Stored
}

// Stored counts the objects in one form.
type Stored struct {
	storage.Form
	Objects int
	Stale   bool
}

func (j *Judgement) lower(to Safety) {
	if to == Unsafe || j.Verdict == Safe {
		j.Verdict = to
	}
}

func (j *Judgement) lowerf(to Safety, format string, args ...any) {
	j.lower(to)
	j.Reasons = append(j.Reasons, fmt.Sprintf(format, args...))
}

func (r *Report) warnf(format string, args ...any) {
	if warning := fmt.Sprintf(format, args...); !slices.Contains(r.Warnings, warning) {
		r.Warnings = append(r.Warnings, warning)
	}
}

func storedForms(count storage.Count, target storage.Target) (stored []Stored) {
	for form, objects := range count.Forms {
		stored = append(stored, Stored{Form: form, Objects: objects, Stale: target.Excludes(form)})
	}
	slices.SortFunc(stored, func(a, b Stored) int {
		return cmp.Or(encryption.Compare(a.Key, b.Key), cmp.Compare(a.APIVersion, b.APIVersion))
	})
	return stored
}
