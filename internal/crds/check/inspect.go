package check

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/client-go/tools/cache"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/crds/simulate"
	"github.com/svm-controller/svm-controller/internal/engine/writer"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// inspection is what the objects of one CRD say about a change. It is handed one object at a time, and keeps only names.
type inspection struct {
	change     crdmodel.Comparison
	live, next simulate.Server
	// countOnly means that the release cannot be applied as it is, so that no object is tried against it directly.
	countOnly bool
	now       time.Time
	// rehearsal is nil if the API server would refuse the release.
	rehearsal *rehearsal
	// removal takes out the values that wrongTypes has. It may be nil.
	removal *simulate.Removal
	// trimmedBy is who took versions out of status.storedVersions, unless a migration did.
	trimmedBy string

	objects plan.Affected
	// fromEtcd counts the objects whose stored form was read, and encrypted those whose form could not be.
	fromEtcd, encrypted int
	// problems has what the release would do to the objects as they are.
	problems   plan.Problems
	wrongTypes plan.Problems
	// ofMigration has what a migration would do to the objects, should one be advised.
	ofMigration plan.Problems
	// needsRelabel means that a default migration would leave managedFields on a version that the new CRD lacks.
	needsRelabel bool
	// departingManagers means that some entry names such a version at all.
	departingManagers bool
	// writers has every manager that has written through a version which departs.
	writers plan.Problems
	// ofClients has the managers whose version would cease to be served.
	ofClients plan.Problems
	// ofRelabel has what stands against moving every managedFields entry.
	ofRelabel plan.Problems
	// ofDefaultRelabel has what stands against moving those that any migration moves.
	ofDefaultRelabel plan.Problems
	// ofOwners has the ownership that a migration could not follow from a version which is gone already.
	ofOwners plan.Problems
	// hidden is a version with fields that a migration would refuse to drop, since it can neither see nor save them.
	hidden string
	// liveWithWebhook is for the plan. live calls no webhook, since the API server itself shows each version.
	liveWithWebhook simulate.Server
	// complete means that every object was seen. If not, err says why.
	complete bool
	err      error
}

// webhookOf returns a CRD's conversion webhook, or nil where that is not to be called.
type webhookOf func(*crdmodel.Definition) simulate.Converter

func newInspection(f facts, now time.Time, webhookOf webhookOf) *inspection {
	release := f.manifest.CustomResourceDefinition
	change := crdmodel.Compare(crdmodel.WithSchemas(f.live), crdmodel.WithSchemas(release))
	in := &inspection{
		change:           change,
		live:             simulate.New(change.Live, nil),
		liveWithWebhook:  simulate.New(change.Live, webhookOf(change.Live)),
		next:             simulate.New(change.Next, webhookOf(change.Next)),
		countOnly:        len(f.refusals) > 0 || len(change.Shared) == 0,
		now:              now,
		trimmedBy:        change.Live.TrimmedByOther(writer.FieldManager),
		problems:         plan.Problems{},
		wrongTypes:       plan.Problems{},
		ofMigration:      plan.Problems{},
		writers:          plan.Problems{},
		ofClients:        plan.Problems{},
		ofRelabel:        plan.Problems{},
		ofDefaultRelabel: plan.Problems{},
		ofOwners:         plan.Problems{},
	}
	if change.SameConversion() {
		in.live = in.next.With(change.Live)
	}
	if len(f.refusals) == 0 {
		in.rehearsal = newRehearsal(f.live, release, webhookOf)
		in.removal = simulate.NewRemoval(in.live, in.next)
	}
	return in
}

func (in *inspection) webhookUnreachable() bool {
	unreachable := func(problem plan.Problem) bool { return problem.WebhookUnreachable }
	return in.problems.Any(unreachable) || in.rehearsal != nil && in.rehearsal.problems.Any(unreachable)
}

// needsWayBack reports whether the running webhook will have to convert from a new storage version.
// No read shows that today, so it takes a dry run of a write.
func (in *inspection) needsWayBack() bool {
	if in.countOnly || in.next.CanConvert() || !in.change.SameConversion() {
		return false
	}
	storage := in.next.Storage().Name
	storageMoves := storage != in.live.Storage().Name
	servesOthers := slices.ContainsFunc(in.next.ServedVersions(), func(version string) bool { return version != storage })
	return storageMoves && in.live.Serves(storage) && servesOthers
}

func (in *inspection) finish(err error) {
	in.complete = err == nil
	in.err = err
	advise(in.change, in.problems)
	if in.rehearsal != nil {
		advise(in.change, in.rehearsal.problems)
	}
}

func (in *inspection) add(ctx context.Context, object simulate.Object) {
	shown := object[in.live.ReadVersion()]
	name := cache.MetaObjectToName(shown).String()
	in.objects.Add(name)
	t := trial{
		change: in.change,
		live:   in.live.Replaying(object),
		next:   in.next.Replaying(nil),
		shown:  shown,
	}
	if in.change.SameConversion() {
		t.next = in.next.Replaying(object)
	}
	forms := in.live.StoredForms(object, in.trimmedBy != "")

	problems, needsRelabel := t.departingManagers()
	in.departingManagers = in.departingManagers || len(problems) > 0
	if in.rehearsal != nil {
		in.rehearsal.add(ctx, name, t, object, forms)
		in.wrongTypes.Add(name, wrongTypes(in.removal, object)...)
	}
	isGone := func(version string) bool { return !in.live.Has(version) }
	in.ofOwners.Add(name, lostOwnership(in.live.Definition, shown, isGone)...)
	in.writers.Add(name, t.earlierWriters()...)
	if in.countOnly {
		return
	}

	in.needsRelabel = in.needsRelabel || needsRelabel
	in.ofClients.Add(name, t.unservedManagers(in.now)...)
	if in.change.RemovesVersions() {
		always := func(string) bool { return true }
		byDefault := func(apiVersion string) bool { return in.live.MovesByDefault(apiVersion, true) }
		in.ofRelabel.Add(name, t.orphanedByRelabel(object, always)...)
		in.ofDefaultRelabel.Add(name, t.orphanedByRelabel(object, byDefault)...)
	}
	if in.needsWayBack() {
		problems = append(problems, t.lostOnWayBack(object[in.next.Storage().Name], object[simulate.WrittenBack])...)
	}
	switch {
	case len(forms) == 0:
		problems = append(problems, unexplained())
	case forms[0].Certain:
		in.fromEtcd++
	case object[simulate.InEtcd] != nil:
		in.encrypted++
	}
	in.addMigration(ctx, name, t, forms)
	in.problems.Add(name, oncePerSubject(in.tryForms(ctx, t, forms, problems))...)
}

// addMigration notes what a migration under the live CRD would do to an object.
func (in *inspection) addMigration(ctx context.Context, name string, t trial, forms []simulate.StoredForm) {
	var problems []plan.Problem
	for _, form := range forms {
		if hides(in.live.Definition, form) {
			in.hidden = form.Version
		}
		problems = append(problems, t.migrate(ctx, form)...)
	}
	in.ofMigration.Add(name, problems...)
	// The loss of a value comes before that of its owner.
	if !slices.ContainsFunc(problems, func(problem plan.Problem) bool { return problem.Kind == plan.KindPruned }) {
		in.ofDefaultRelabel.Add(name, t.stillApplying()...)
	}
}

// tryForms adds to problems those of each stored form. A doubted form adds only the doubt, and only if it would fare worse.
func (in *inspection) tryForms(ctx context.Context, t trial, forms []simulate.StoredForm, problems []plan.Problem) []plan.Problem {
	ifDoubted := map[string][]plan.Problem{}
	for _, form := range forms {
		if form.Doubted {
			ifDoubted[form.Version] = t.run(ctx, form)
		} else {
			problems = append(problems, t.run(ctx, form)...)
		}
	}
	isNewHarm := func(problem plan.Problem) bool {
		return problem.Verdict != verdict.Fine && !slices.Contains(problems, problem)
	}
	for version, found := range ifDoubted {
		if slices.ContainsFunc(found, isNewHarm) {
			problems = append(problems, in.doubt(version))
		}
	}
	return problems
}

// hides reports whether a migration would refuse an object in this form, for want of seeing what it loses.
func hides(live *crdmodel.Definition, form simulate.StoredForm) bool {
	if form.Certain || live.Serves(form.Version) {
		return false
	}
	if live.ConvertsByWebhook() {
		return !form.Doubted
	}
	return live.MayDrop(form.Version, live.Storage().Name)
}

func (in *inspection) doubt(version string) plan.Problem {
	cause := "status.storedVersions cannot be right"
	if in.trimmedBy != "" {
		cause = fmt.Sprintf("status.storedVersions was trimmed by %q, with no sign of a migration", in.trimmedBy)
	}
	return plan.Problem{
		Verdict:        verdict.Unknown,
		Kind:           plan.KindStoredVersionsInDoubt,
		Message:        fmt.Sprintf("%s. Objects that are still stored in %s would be harmed", cause, version),
		Remedy:         remedyEtcd,
		NeedsMigration: true,
	}
}

func unexplained() plan.Problem { return notChecked("no version's schema explains what the API shows") }

// wrongTypes returns what a removal, which may be nil, would take from an object.
func wrongTypes(removal *simulate.Removal, object simulate.Object) []plan.Problem {
	if removal == nil {
		return nil
	}
	var problems []plan.Problem
	for _, path := range removal.From(object[removal.Version].DeepCopy()) {
		problem := pruned(path + " has a type that the release refuses, and would be removed")
		problem.WrongTypeAt = path
		problems = append(problems, problem)
	}
	return problems
}
