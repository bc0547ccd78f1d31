package check

import (
	"testing"

	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/svm-controller/svm-controller/internal/cli/cmdline"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	crdcheck "github.com/svm-controller/svm-controller/internal/crds/check"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

func TestACauseStandsOnceAndTheWorstFirst(t *testing.T) {
	about := func(object string, finding verdict.Finding) verdict.Finding {
		finding.Objects, finding.Examples = 1, []string{object}
		return finding
	}
	lost := func(field string) verdict.Finding {
		return about("a/tank", verdict.Finding{
			Verdict: verdict.Unsafe,
			Kind:    plan.KindPruned,
			Message: field + " would be lost",
			Field:   field,
			Remedy:  verdict.Remedy{Action: "Move those values"},
		})
	}
	removed := verdict.Finding{Verdict: verdict.Blocked, Kind: plan.KindHelmRecords, Message: "Helm's records name v1"}
	called := verdict.Finding{Verdict: verdict.Fine, Kind: plan.KindClientsInUse, Message: "v1 was called once"}
	result := crdcheck.Result{Reports: []crdcheck.Report{
		{Name: "pumps", Verdict: verdict.Fine, Findings: []verdict.Finding{called}},
		{Name: "tanks", Verdict: verdict.Blocked, Findings: []verdict.Finding{lost("spec.a"), lost("spec.b"), about("a/one", removed)}},
		{Name: "pipes", Verdict: verdict.Blocked, Findings: []verdict.Finding{about("a/two", removed)}},
		{Name: "taps", Verdict: verdict.Unknown},
	}}
	const want = `Blocked: 2 of 4 CRDs cannot be applied yet.

tanks, pipes:
  - Helm's records name v1 (2 objects: a/one, a/two)

tanks: blocked until upgraded
  - spec.a, spec.b would be lost (1 object: a/tank)
    Next: Move those values.

taps: could not be checked

Fine: pumps.
`
	streams, _, out, _ := genericiooptions.NewTestIOStreams()
	err := printer.Printer{IOStreams: streams}.Print("", NewOutput(result, nil, cmdline.Builder{}.Line))
	if err != nil || out.String() != want {
		t.Errorf("%v, and\n%s", err, out)
	}
}
