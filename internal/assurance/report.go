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
	// Keys is nil if the question was about versions.
	Keys *Keys
	// StalePaths are the etcd keys of values under an old key that belong to none of the Resources.
	StalePaths []string
	Warnings   []string
	Coverage   Coverage
}

// Judgement is a verdict, with the reasons for anything but Safe.
type Judgement struct {
	Verdict Safety
	Reasons []string
}

// objection is what a requirement returns when it is not met.
type objection struct {
	verdict Safety
	reason  string
}

func unsafef(format string, args ...any) []objection {
	return []objection{{Unsafe, fmt.Sprintf(format, args...)}}
}

func unknownf(format string, args ...any) []objection {
	return []objection{{Unknown, fmt.Sprintf(format, args...)}}
}

// judge starts at Unknown. Safe takes evidence, and no objection.
func judge(evidence bool, objections []objection) Judgement {
	j := Judgement{Verdict: Unknown}
	if evidence && len(objections) == 0 {
		j.Verdict = Safe
	}
	for _, o := range objections {
		if j.Reasons = append(j.Reasons, o.reason); o.verdict == Unsafe {
			j.Verdict = Unsafe
		}
	}
	return j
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

func storedForms(count storage.Count, target storage.Target) (stored []Stored) {
	for form, objects := range count.Forms {
		stored = append(stored, Stored{Form: form, Objects: objects, Stale: target.Excludes(form)})
	}
	slices.SortFunc(stored, func(a, b Stored) int {
		return cmp.Or(encryption.Compare(a.Key, b.Key), cmp.Compare(a.APIVersion, b.APIVersion), cmp.Compare(a.Proof, b.Proof))
	})
	return stored
}
