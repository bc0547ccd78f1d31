package check

import (
	"slices"

	crdcheck "github.com/svm-controller/svm-controller/internal/crds/check"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// cause is a finding as a person reads it, without its objects. CRDs that have an equal one share it.
type cause struct {
	statement
	objects  int
	examples []string
}

type statement struct {
	verdict                  verdict.Verdict
	message, remedy, command string
	// evidenceOnly is for a note that asks nothing of the reader.
	evidenceOnly bool
}

func newCauses(findings []verdict.Finding, line verdict.CommandLine) (causes []cause) {
	for _, found := range verdict.MergeFields(findings) {
		stated := statement{
			verdict:      found.Verdict,
			message:      found.Message,
			remedy:       crdcheck.Remedy(found),
			evidenceOnly: found.Verdict == verdict.Fine && found.Kind == plan.KindClientsInUse && found.Objects == 0,
		}
		if found.Remedy.Command != nil {
			stated.command = line(found.Remedy.Command...)
		}
		causes = append(causes, cause{statement: stated, objects: found.Objects, examples: found.Examples})
	}
	return causes
}

// section has the causes that exactly these CRDs have.
type section struct {
	crds   []string
	causes []cause
}

func (s section) verdict() verdict.Verdict {
	worst := verdict.Fine
	for _, c := range s.causes {
		worst = verdict.Worse(worst, c.verdict)
	}
	return worst
}

// sections states each cause once, the worst first. Every CRD has a section of its own too, which may be empty.
func sections(crds []checkedCRD) []section {
	var joined []cause
	holders := map[statement][]string{}
	for _, crd := range crds {
		for _, c := range crd.causes {
			if holders[c.statement] == nil {
				joined = append(joined, cause{statement: c.statement})
			}
			holders[c.statement] = append(holders[c.statement], crd.Name)
			at := slices.IndexFunc(joined, func(other cause) bool { return other.statement == c.statement })
			joined[at].objects += c.objects
			joined[at].examples = append(joined[at].examples, c.examples...)
		}
	}
	var all []section
	find := func(names []string) *section {
		at := slices.IndexFunc(all, func(s section) bool { return slices.Equal(s.crds, names) })
		if at < 0 {
			at = len(all)
			all = append(all, section{crds: names})
		}
		return &all[at]
	}
	for _, c := range joined {
		found := find(slices.Compact(holders[c.statement]))
		found.causes = append(found.causes, c)
	}
	for _, crd := range crds {
		find([]string{crd.Name})
	}
	slices.SortStableFunc(all, func(a, b section) int { return verdict.WorseFirst(a.verdict(), b.verdict()) })
	return all
}
