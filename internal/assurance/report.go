package assurance

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// Report is the answer of verify.
type Report struct {
	Judgement
	// FromEtcd means that values were read from etcd, and not counted through the API.
	FromEtcd   bool
	APIServers int
	Resources  []ResourceReport
	// Keys is nil if the question was about versions.
	Keys *Keys
	// StalePaths are the etcd keys of values under an old key that belong to none of the Resources.
	StalePaths []string
	Warnings   []string
	Coverage   Coverage
}

// Judgement is Fine, Unknown or Unsafe, with the reasons for anything but Fine.
type Judgement struct {
	Verdict verdict.Verdict
	Reasons []string
	// Findings are for a verdict.Gate, which they close unless the Verdict is Fine.
	Findings []verdict.Finding
}

// The kinds of finding about keys and versions. None can be allowed.
const (
	// KindWouldBeUnreadable is a value that is, or would be, stored in a form that a server could not read.
	KindWouldBeUnreadable verdict.Kind = "WouldBeUnreadable"
	// KindNotShownReadable is a lack of evidence against that.
	KindNotShownReadable verdict.Kind = "NotShownReadable"
	// KindNothingCounted is a question about keys for which no object was found.
	KindNothingCounted verdict.Kind = "NothingCounted"
)

func unsafef(format string, args ...any) []verdict.Finding {
	return []verdict.Finding{{Verdict: verdict.Unsafe, Kind: KindWouldBeUnreadable, Message: fmt.Sprintf(format, args...)}}
}

func unknownf(format string, args ...any) []verdict.Finding {
	return []verdict.Finding{{Verdict: verdict.Unknown, Kind: KindNotShownReadable, Message: fmt.Sprintf(format, args...)}}
}

// judge starts at Unknown. Fine takes evidence, and no objection.
func judge(evidence bool, objections []verdict.Finding) Judgement {
	if evidence && len(objections) == 0 {
		return Judgement{Verdict: verdict.Fine}
	}
	judgement := Judgement{Verdict: verdict.Unknown, Findings: objections}
	for _, objection := range objections {
		judgement.Reasons = append(judgement.Reasons, objection.Message)
		if verdict.Worse(objection.Verdict, verdict.Unknown) != verdict.Unknown {
			judgement.Verdict = verdict.Unsafe
		}
	}
	if len(objections) == 0 {
		judgement.Findings = unknownf("not everything is shown to be readable")
	}
	return judgement
}

// findingsOf names the resource in each finding.
func findingsOf(resources []ResourceReport) (findings []verdict.Finding) {
	for _, resource := range resources {
		for _, finding := range resource.Findings {
			finding.Message = resource.Resource + ": " + finding.Message
			findings = append(findings, finding)
		}
	}
	return findings
}

// ResourceReport is the part of a Report that is about one resource.
type ResourceReport struct {
	Judgement
	Resource string
	Count    etcd.Count
	Stored   []Stored
}

// Stored counts the objects in one form.
type Stored struct {
	etcd.Form
	Objects int
	Stale   bool
}

func storedForms(count etcd.Count, target etcd.Target) (stored []Stored) {
	for form, objects := range count.Forms {
		stored = append(stored, Stored{Form: form, Objects: objects, Stale: target.Excludes(form)})
	}
	slices.SortFunc(stored, func(a, b Stored) int {
		return cmp.Or(keyconfig.Compare(a.Key, b.Key), cmp.Compare(a.APIVersion, b.APIVersion), cmp.Compare(a.Proof, b.Proof))
	})
	return stored
}
