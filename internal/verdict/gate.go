package verdict

import (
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
	slices.SortStableFunc(obstacles, func(a, b Finding) int { return WorseFirst(a.Verdict, b.Verdict) })
	return &Refusal{Step: step, Findings: obstacles}
}

// allows asks for an override too, so that a finding which offers the user no way round it cannot be waived by accident.
func (g Gate) allows(finding Finding) bool {
	return finding.Remedy.Override != "" && slices.Contains(g.Allowed, finding.Kind)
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

// Error is one line, for a status or a log. It leaves out the remedies' commands, since only the caller knows their cluster.
func (r *Refusal) Error() string {
	var causes []string
	for _, finding := range r.withoutRepeats() {
		causes = append(causes, finding.Describe(nil))
	}
	return "refusing to " + r.Step + ": " + strings.Join(causes, ". Also, ")
}

// Lines is for a terminal: each cause, remedy and command has a line of its own.
func (r *Refusal) Lines(commandLine CommandLine) string {
	findings := r.withoutRepeats()
	text := "refusing to " + r.Step + ":"
	beforeCause := "\n- "
	if len(findings) == 1 {
		beforeCause = " "
	}
	for _, finding := range findings {
		text += beforeCause + finding.Cause() + "."
		if finding.Remedy.Action != "" {
			text += "\n" + finding.Remedy.Action + "."
		}
		if len(finding.Remedy.Command) > 0 {
			text += "\nRun: " + commandLine(finding.Remedy.Command...)
		}
		if finding.Remedy.Override != "" {
			text += "\n" + finding.Remedy.Override.describe()
		}
	}
	return text
}

// withoutRepeats leaves a remedy or an override that several findings in a row share to the last of them.
func (r *Refusal) withoutRepeats() []Finding {
	findings := MergeFields(r.Findings)
	for i := range len(findings) - 1 {
		remedy, next := &findings[i].Remedy, findings[i+1].Remedy
		switch {
		case reflect.DeepEqual(*remedy, next):
			*remedy = Remedy{}
		case remedy.Override == next.Override:
			remedy.Override = ""
		}
	}
	return findings
}
