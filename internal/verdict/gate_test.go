package verdict

import (
	"errors"
	"slices"
	"strings"
	"testing"
)

func TestGate(t *testing.T) {
	override := Remedy{Override: "--allow-loss"}
	fine := Finding{Verdict: Fine, Kind: "Note"}
	loss := Finding{Verdict: Unsafe, Kind: "Loss", Remedy: override}
	doubt := Finding{Verdict: Unknown, Kind: "Doubt", Remedy: override}
	for name, tc := range map[string]struct {
		findings []Finding
		allowed  []Kind
		refused  []Kind
		verdict  Verdict
	}{
		"fine":                              {findings: []Finding{fine}},
		"a doubt stops the work":            {findings: []Finding{fine, doubt}, refused: []Kind{"Doubt"}, verdict: Unknown},
		"the worst comes first":             {findings: []Finding{doubt, loss}, refused: []Kind{"Loss", "Doubt"}, verdict: Unsafe},
		"allowed by name":                   {findings: []Finding{loss}, allowed: []Kind{"Loss"}},
		"one kind does not allow another":   {findings: []Finding{loss, doubt}, allowed: []Kind{"Loss"}, refused: []Kind{"Doubt"}, verdict: Unknown},
		"no override, so never allowed":     {findings: []Finding{{Verdict: Blocked, Kind: "Loss"}}, allowed: []Kind{"Loss"}, refused: []Kind{"Loss"}, verdict: Blocked},
		"a verdict that was never set":      {findings: []Finding{{Kind: "Unset"}}, refused: []Kind{"Unset"}, verdict: Unknown},
		"a verdict that is not one of ours": {findings: []Finding{{Verdict: "fine", Kind: "Typo"}}, refused: []Kind{"Typo"}, verdict: Unknown},
	} {
		t.Run(name, func(t *testing.T) {
			var refused []Kind
			var got Verdict
			if refusal, closed := errors.AsType[*Refusal](Gate{Allowed: tc.allowed}.Pass("write", tc.findings...)); closed {
				got = refusal.Verdict()
				for _, finding := range refusal.Findings {
					refused = append(refused, finding.Kind)
				}
			}
			if !slices.Equal(refused, tc.refused) || got != tc.verdict {
				t.Errorf("refused %v as %q, want %v as %q", refused, got, tc.refused, tc.verdict)
			}
		})
	}
}

func TestRefusalGivesTheOverrideLast(t *testing.T) {
	refusal := Refusal{Step: "trim storedVersions", Findings: []Finding{{
		Verdict:  Unsafe,
		Message:  "v2 has no spec.legacy",
		Objects:  5,
		Examples: []string{"a/1", "a/2", "a/3", "a/4"},
		Remedy: Remedy{
			Action:   "Move the value",
			Command:  []string{"migrate", "tanks"},
			Override: "--pruning=Allow",
		},
	}}}
	got := refusal.Lines(func(args ...string) string { return "svm " + strings.Join(args, " ") })
	want := "refusing to trim storedVersions: v2 has no spec.legacy (a/1, a/2, a/3 and 2 more).\nMove the value.\n" +
		"Run: svm migrate tanks\nTo go on regardless, set --pruning=Allow"
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestARefusalNamesEachCauseOnce(t *testing.T) {
	lost := func(field, object string) Finding {
		return Finding{
			Message:  field + " would be lost",
			Field:    field,
			Examples: []string{object},
			Remedy:   Remedy{Action: "Move those values", Override: "--allow-loss"},
		}
	}
	invalid := Finding{Message: "spec.size is too large", Remedy: Remedy{Action: "Correct it", Override: "--allow-loss"}}
	refusal := Refusal{Step: "migrate", Findings: []Finding{invalid, lost("spec.a", "x"), lost("spec.b", "y"), lost("spec.c", "x")}}
	const want = `refusing to migrate:
- spec.size is too large.
Correct it.
- spec.a, spec.c would be lost (x).
- spec.b would be lost (y).
Move those values.
To go on regardless, set --allow-loss`
	if got := refusal.Lines(nil); got != want {
		t.Errorf("got\n%s", got)
	}
	if refusal.Findings[1].Message != "spec.a would be lost" || refusal.Findings[0].Remedy.Override == "" {
		t.Errorf("the findings were changed: %+v", refusal.Findings)
	}
}
