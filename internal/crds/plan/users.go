package plan

import (
	"slices"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// addUsers adds the users of a departing version that no step mends. A manager that has only written earlier stops nothing.
func (u *upgrade) addUsers(users Problems) {
	for _, user := range users.Sorted() {
		switch {
		case user.UntilInstalled && u.keepsEveryVersion():
		case user.UntilInstalled:
			user.Verdict = verdict.Unsafe
			u.plan.risksUntilInstalled++
			u.plan.AddDoubts([]Problem{user})
		case user.Verdict != verdict.Fine && user.Verdict != verdict.Blocked && !user.Past:
			u.plan.AddDoubts([]Problem{user})
		}
	}
}

// keepsEveryVersion is false even for a preparation if that takes two bridges: the second has only one of the old versions.
func (u *upgrade) keepsEveryVersion() bool {
	isLeftOut := func(version string) bool { return !crdmodel.From(u.current).Serves(version) }
	return u.plan.Prepared && !slices.ContainsFunc(u.Objects.Live.ServedVersions(), isLeftOut)
}

func (u *upgrade) addSurroundings() {
	for _, problem := range u.Surroundings.Sorted() {
		finding := problem.FindingAbout(u.Surroundings[problem])
		switch {
		case problem.OnlyForApply:
		case problem.Verdict == verdict.Fine:
			u.plan.Notes = append(u.plan.Notes, finding)
		default:
			u.plan.addDoubt(finding)
		}
	}
}

// OnlyNeedsPreparing reports whether the plan has risks, and --prepare would end them all.
func (p Plan) OnlyNeedsPreparing() bool {
	return len(p.Risks) > 0 && len(p.Risks) == p.risksUntilInstalled
}
