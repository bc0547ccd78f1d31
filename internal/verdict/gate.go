package verdict

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
)

// Gate stands before a step that cannot be undone. The zero Gate allows nothing.
type Gate struct {
	// Allowed has the kinds of finding that the user has allowed by name.
	Allowed []Kind
}

// Pass returns nil if each finding is fine or allowed, and otherwise a *Refusal.
// step completes "refusing to", as in "trim storedVersions".
//
// A check that could not be made must be among the findings, as Unknown: the gate cannot see what is absent.
func (g Gate) Pass(step string, findings ...Finding) error {
	var obstacles []Finding
	for _, finding := range findings {
		if finding.Verdict != Fine && !g.allows(finding) {
			obstacles = append(obstacles, finding)
		}
	}
	if len(obstacles) == 0 {
		return nil
	}
	slices.SortStableFunc(obstacles, func(a, b Finding) int {
		return cmp.Compare(b.Verdict.severity(), a.Verdict.severity())
	})
	return &Refusal{Step: step, Findings: obstacles}
}

// allows asks for an override too, so that a finding which offers the user no way round it cannot be waived by accident.
func (g Gate) allows(finding Finding) bool {
	return finding.Remedy.Override != Override{} && slices.Contains(g.Allowed, finding.Kind)
}

// Refusal is the error of a closed gate.
type Refusal struct {
	Step string
	// Findings are those that closed it, worst first. There is at least one.
	Findings []Finding
}

// Verdict is that of the worst finding.
func (r *Refusal) Verdict() Verdict {
	return Worse(Unknown, r.Findings[0].Verdict)
}

// Error leaves out the remedies' commands, since only the caller knows which cluster they are for.
func (r *Refusal) Error() string { return r.Describe(nil) }

// Describe names the step, and each finding with its remedy. A remedy that several in a row share follows the last.
func (r *Refusal) Describe(commandLine CommandLine) string {
	causes := make([]string, len(r.Findings))
	for i, finding := range r.Findings {
		if i+1 < len(r.Findings) && reflect.DeepEqual(finding.Remedy, r.Findings[i+1].Remedy) {
			finding.Remedy = Remedy{}
		}
		causes[i] = finding.Describe(commandLine)
	}
	return "refusing to " + r.Step + ": " + strings.Join(causes, ". Also, ")
}
