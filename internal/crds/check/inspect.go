package check

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/client-go/tools/cache"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/engine/writer"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// inspection is what the objects of one CRD say about a change. It is handed one object at a time, and keeps only names.
type inspection struct {
	change     crdmodel.Comparison
	live, next release
	countOnly  bool
	now        time.Time
	// rehearsal is nil if the API server would refuse the release.
	rehearsal *rehearsal
	// removal takes out the values that wrongTypes has. It may be nil.
	removal    *Removal
	wrongTypes objectsByProblem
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
	// departingManagers means that some entry names such a version at all.
	departingManagers bool
	// writers has every manager that has written through a version which departs.
	writers objectsByProblem
	// ofClients has the managers whose version would no longer be served.
	ofClients objectsByProblem
	// ofRelabel has what stands against moving every managedFields entry.
	ofRelabel objectsByProblem
	// ofDefaultRelabel has what stands against moving those that any migration moves.
	ofDefaultRelabel objectsByProblem
	// ofOwners has the ownership that a migration could not follow from a version which is gone already.
	ofOwners objectsByProblem
	// hidden is a version with fields that a migration would refuse to drop, since it can neither see nor save them.
	hidden string
	// complete means that every object was seen. If not, err says why.
	complete bool
	err      error
}

// newInspection takes the function that gives a CRD's webhook, or nil where that is not to be called.
func newInspection(f facts, now time.Time, webhookOf func(*crdmodel.Definition) converter) *inspection {
	change := crdmodel.Compare(crdmodel.WithSchemas(f.live), crdmodel.WithSchemas(f.manifest.CustomResourceDefinition))
	in := &inspection{
		change: change, live: newRelease(change.Live, nil), next: newRelease(change.Next, webhookOf(change.Next)), now: now,
		countOnly: len(f.refusals) > 0 || len(change.Shared) == 0, trimmedBy: change.Live.TrimmedByOther(writer.FieldManager),
		problems: objectsByProblem{}, ofMigration: objectsByProblem{}, ofRelabel: objectsByProblem{}, ofClients: objectsByProblem{},
		ofDefaultRelabel: objectsByProblem{}, ofOwners: objectsByProblem{}, writers: objectsByProblem{},
	}
	if change.SameConversion() {
		in.live = newRelease(change.Live, in.next.convert)
	}
	if len(f.refusals) == 0 {
		in.rehearsal = newRehearsal(f.live, f.manifest.CustomResourceDefinition, webhookOf)
		in.removal, in.wrongTypes = newRemoval(in.live, in.next), objectsByProblem{}
	}
	return in
}

func (in *inspection) webhookUnreachable() bool {
	all := in.problems.sorted()
	if in.rehearsal != nil {
		all = append(all, in.rehearsal.problems.sorted()...)
	}
	return slices.ContainsFunc(all, func(p problem) bool { return p.webhookUnreachable })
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
	in.objects.add(name)
	t := trial{change: in.change, live: in.live.replaying(o), next: in.next.replaying(nil), shown: shown}
	if in.change.SameConversion() {
		t.next = in.next.replaying(o)
	}
	problems, needsRelabel := t.departingManagers()
	in.needsRelabel, in.departingManagers = in.needsRelabel || needsRelabel && !in.countOnly, in.departingManagers || len(problems) > 0
	forms := storedForms(in.live, o, in.trimmedBy != "")
	if in.rehearsal != nil {
		in.rehearsal.add(ctx, name, t, o, forms)
		in.wrongTypes.add(name, in.removal.wrongTypes(o))
	}
	in.ofOwners.add(name, in.live.lostOwnership(shown, func(version string) bool { return !in.live.Has(version) }))
	in.writers.add(name, t.earlierWriters())
	if in.countOnly {
		return
	}
	in.ofClients.add(name, t.unservedManagers(in.now))
	if len(in.change.Shared) < len(in.live.Spec.Versions) {
		in.ofRelabel.add(name, t.orphanedByRelabel(o, func(string) bool { return true }))
		in.ofDefaultRelabel.add(name, t.orphanedByRelabel(o, func(apiVersion string) bool { return in.live.MovesByDefault(apiVersion, true) }))
	}
	if in.needsWayBack() {
		problems = append(problems, t.lostOnWayBack(o[in.next.Storage().Name], o[writtenBack])...)
	}

	if len(forms) == 0 {
		problems = append(problems, unexplained())
	} else if forms[0].certain {
		in.fromEtcd++
	} else if o[inEtcd] != nil {
		in.encrypted++
	}
	var ofMigration []problem
	ifDoubted := map[string][]problem{}
	for _, form := range forms {
		if in.live.hides(form) {
			in.hidden = form.version
		}
		if ofMigration = append(ofMigration, t.migrate(ctx, form)...); form.doubted {
			ifDoubted[form.version] = t.run(ctx, form)
		} else {
			problems = append(problems, t.run(ctx, form)...)
		}
	}
	for version, found := range ifDoubted {
		if slices.ContainsFunc(found, func(p problem) bool { return p.verdict != verdict.Fine && !slices.Contains(problems, p) }) {
			problems = append(problems, in.doubt(version))
		}
	}
	if !slices.ContainsFunc(ofMigration, func(p problem) bool { return p.reason == ReasonPruned }) { // The value's loss comes first.
		in.ofDefaultRelabel.add(name, t.stillApplying())
	}
	in.problems.add(name, problems)
	in.ofMigration.add(name, ofMigration)
}

// hides reports whether a migration would refuse an object in this form, for want of seeing what it loses.
func (r release) hides(form storedForm) bool {
	if form.certain || r.Serves(form.version) {
		return false
	}
	if r.ConvertsByWebhook() {
		return !form.doubted
	}
	return r.compare(form.version, r.Storage().Name).mayDrop
}

func (in *inspection) doubt(version string) problem {
	cause := "status.storedVersions cannot be right"
	if in.trimmedBy != "" {
		cause = fmt.Sprintf("status.storedVersions was trimmed by %q, with no sign of a migration", in.trimmedBy)
	}
	return problem{
		verdict: verdict.Unknown, reason: ReasonStoredVersionsInDoubt, migrate: true, remedy: remedyEtcd,
		message: fmt.Sprintf("%s. Objects that are still stored in %s would be harmed", cause, version),
	}
}
