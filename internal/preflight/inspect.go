package preflight

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/crd"
	"github.com/svm-controller/svm-controller/internal/writer"
)

// inspection is what the objects of one CRD say about a change. It is handed one object at a time, and keeps only names.
type inspection struct {
	change     crd.Comparison
	live, next release
	countOnly  bool
	// trimmedBy is who took versions out of status.storedVersions, unless a migration did.
	trimmedBy string

	objects affected
	// fromEtcd counts the objects whose stored form was read, and encrypted those whose form could not be.
	fromEtcd, encrypted int
	problems            objectsByProblem
	// ofMigration has what a migration would do to the objects, should one be advised.
	ofMigration objectsByProblem
	// needsRelabel means that a default migration would leave managedFields on a version that the new CRD lacks.
	needsRelabel bool
	// ofRelabel has what stands against moving every managedFields entry.
	ofRelabel objectsByProblem
	// hidden is a version with fields that a migration would refuse to drop, since it can neither see nor save them.
	hidden string
	// complete means that every object was seen. If not, err says why.
	complete bool
	err      error
}

// newInspection takes the next CRD's webhook, or nil.
func newInspection(change crd.Comparison, webhook converter) *inspection {
	in := &inspection{
		change: change, live: newRelease(change.Live, nil), next: newRelease(change.Next, webhook),
		trimmedBy: change.Live.TrimmedByOther(writer.FieldManager), problems: objectsByProblem{}, ofMigration: objectsByProblem{}, ofRelabel: objectsByProblem{},
	}
	if change.SameConversion() {
		in.live = newRelease(change.Live, webhook)
	}
	return in
}

// needsWayBack reports whether the running webhook is to convert from a new storage version, which no read has it do today.
func (in *inspection) needsWayBack() bool {
	storage := in.next.Storage().Name
	return !in.countOnly && in.next.convert == nil && in.change.SameConversion() && storage != in.live.Storage().Name && in.live.Serves(storage) &&
		slices.ContainsFunc(in.next.ServedVersions(), func(version string) bool { return version != storage })
}

func (in *inspection) finish(err error) { in.complete, in.err = err == nil, err }

func (in *inspection) add(ctx context.Context, o object) {
	shown := o[in.live.ReadVersion()]
	name := cache.MetaObjectToName(shown).String()
	if in.objects.add(name); in.countOnly {
		return
	}
	t := trial{change: in.change, live: in.live.replaying(o), next: in.next.replaying(nil), shown: shown}
	if in.change.SameConversion() {
		t.next = in.next.replaying(o)
	}
	problems, needsRelabel := t.departingManagers()
	in.needsRelabel = in.needsRelabel || needsRelabel
	if len(in.change.Shared) < len(in.live.Spec.Versions) {
		in.ofRelabel.add(name, t.orphanedByRelabel(o))
	}
	if in.needsWayBack() {
		problems = append(problems, t.lostOnWayBack(o[in.next.Storage().Name], o[writtenBack])...)
	}

	forms := storedForms(in.live, o, in.trimmedBy != "")
	if len(forms) == 0 {
		problems = append(problems, problem{verdict: Unknown, reason: ReasonNotChecked, message: "no version's schema explains what the API shows"})
	} else if forms[0].certain {
		in.fromEtcd++
	} else if o[inEtcd] != nil {
		in.encrypted++
	}
	var ofMigration []problem
	ifDoubted := map[string][]problem{}
	for _, form := range forms {
		if !form.certain && !in.live.ConvertsByWebhook() && !in.live.Serves(form.version) && in.live.compare(form.version, in.live.Storage().Name).mayDrop {
			in.hidden = form.version
		}
		if ofMigration = append(ofMigration, t.migrate(ctx, form)...); form.doubted {
			ifDoubted[form.version] = t.run(ctx, form)
		} else {
			problems = append(problems, t.run(ctx, form)...)
		}
	}
	for version, found := range ifDoubted {
		if slices.ContainsFunc(found, func(p problem) bool { return p.verdict != Fine && !slices.Contains(problems, p) }) {
			problems = append(problems, in.doubt(version))
		}
	}
	in.problems.add(name, problems)
	in.ofMigration.add(name, ofMigration)
}

func (in *inspection) doubt(version string) problem {
	cause := "status.storedVersions cannot be right"
	if in.trimmedBy != "" {
		cause = fmt.Sprintf("status.storedVersions was trimmed by %q, with no sign of a migration", in.trimmedBy)
	}
	return problem{
		verdict: Unknown, reason: ReasonStoredVersionsInDoubt, migrate: true, remedy: remedyEtcd,
		message: fmt.Sprintf("%s. Objects that are still stored in %s would be harmed", cause, version),
	}
}
