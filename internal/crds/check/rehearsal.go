package check

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// bridge is a CRD that is applied for the time of one migration.
type bridge struct {
	*CRD
	release
	// change compares it with the live CRD.
	change crdmodel.Comparison
}

// rehearsal follows objects over the bridges and into the release, as an upgrade would take them.
type rehearsal struct {
	bridges []bridge
	// last is the last bridge, less the versions that it serves only for the migration.
	last     release
	change   crdmodel.Comparison
	problems objectsByProblem
}

// newRehearsal takes the function that gives a CRD's webhook, or nil where that is not to be called.
func newRehearsal(live, next *CRD, webhookOf func(*crdmodel.Definition) converter) *rehearsal {
	r, from := &rehearsal{problems: objectsByProblem{}}, crdmodel.WithSchemas(live)
	for _, whole := range bridges(live, next) {
		d := crdmodel.WithSchemas(whole)
		r.bridges = append(r.bridges, bridge{whole, newRelease(d, webhookOf(d)), crdmodel.Compare(from, d)})
	}
	last := r.bridges[len(r.bridges)-1]
	inUse := crdmodel.WithSchemas(last.CRD)
	for i, v := range inUse.Spec.Versions {
		inUse.Spec.Versions[i].Served = v.Storage || from.Serves(v.Name)
	}
	r.last, r.change = newRelease(inUse, last.convert), crdmodel.Compare(inUse, crdmodel.WithSchemas(next))
	return r
}

func (r *rehearsal) add(ctx context.Context, name string, t trial, o object, forms []storedForm) {
	var problems []problem
	if len(forms) == 0 {
		problems = append(problems, unexplained())
	}
	for _, form := range forms {
		problems = append(problems, r.follow(ctx, t, o, form)...)
	}
	r.problems.add(name, problems)
}

// follow returns what stands against the upgrade of an object in one stored form. t is its trial against the release.
func (r *rehearsal) follow(ctx context.Context, t trial, o object, form storedForm) (problems []problem) {
	item := form.content
	if item == nil {
		item = t.shown
	}
	tolerated := t.live.schemaRefusals(ctx, t.shown)
	var views object
	for _, b := range r.bridges {
		if views = nil; b.change.SameConversion() {
			views = o
		}
		under, storage := b.replaying(views), b.Storage().Name
		lost, err := under.lost(ctx, item, storage)
		if err == nil {
			item, err = under.read(ctx, item, storage)
		}
		if err != nil {
			return answer(problems, err)
		}
		for _, name := range lost.names() {
			problems = append(problems, lossInMigration(name, storage, under.replays))
		}
		for reason := range under.schemaRefusals(ctx, item).Difference(tolerated) {
			problems = append(problems, reason.problem())
		}
	}
	if slices.ContainsFunc(problems, func(p problem) bool { return p.verdict == verdict.Unknown }) {
		return problems
	}
	item = r.relabelled(item.DeepCopy(), t.shown)
	final := trial{change: r.change, live: r.last.replaying(views), next: t.next, shown: item}
	return append(problems, final.run(ctx, storedForm{version: versionOf(item), content: item, certain: true})...)
}

func lossInMigration(name, storage string, guessed bool) problem {
	if guessed {
		return problem{verdict: verdict.Unknown, reason: ReasonWebhookNotTried, remedy: remedyWebhook, message: fmt.Sprintf("%s may be lost: its value is not found in %s", name, storage)}
	}
	return problem{verdict: verdict.Unsafe, reason: ReasonPruned, message: fmt.Sprintf("%s would be lost when it is stored as %s", name, storage)}
}

// relabelled gives a migrated object the managedFields that the migration leaves.
func (r *rehearsal) relabelled(item, shown *unstructured.Unstructured) *unstructured.Unstructured {
	entries := shown.GetManagedFields()
	for i, entry := range entries {
		if !r.change.Next.Has(crdmodel.ManagerOf(entry).Version) {
			entries[i].APIVersion = item.GetAPIVersion()
		}
	}
	item.SetManagedFields(entries)
	return item
}
