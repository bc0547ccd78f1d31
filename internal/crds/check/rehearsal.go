package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/crds/simulate"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// rehearsal follows objects over the bridges and into the release, as an upgrade would take them.
type rehearsal struct {
	live    *crdmodel.Definition
	bridges []plan.Bridge
	// last is the last bridge, less the versions that it serves only for the migration.
	last simulate.Server
	// change compares last with the release.
	change   crdmodel.Comparison
	problems plan.Problems
}

func newRehearsal(live, release *crdmodel.CRD, webhookOf webhookOf) *rehearsal {
	r := &rehearsal{live: crdmodel.From(live), problems: plan.Problems{}}
	for _, crd := range plan.BridgeCRDs(live, release) {
		definition := crdmodel.WithSchemas(crd)
		r.bridges = append(r.bridges, plan.Bridge{CRD: crd, Server: simulate.New(definition, webhookOf(definition))})
	}
	last := r.bridges[len(r.bridges)-1]
	inUse := crdmodel.WithSchemas(last.CRD)
	for i, version := range inUse.Spec.Versions {
		inUse.Spec.Versions[i].Served = version.Storage || r.live.Serves(version.Name)
	}
	r.last = last.Server.With(inUse)
	r.change = crdmodel.Compare(inUse, crdmodel.WithSchemas(release))
	return r
}

func (r *rehearsal) add(ctx context.Context, name string, t trial, object simulate.Object, forms []simulate.StoredForm) {
	var problems []plan.Problem
	if len(forms) == 0 {
		problems = append(problems, unexplained())
	}
	for _, form := range forms {
		problems = append(problems, r.follow(ctx, t, object, form)...)
	}
	r.problems.Add(name, problems...)
}

// follow returns what stands against the upgrade of an object in one stored form. t is its trial against the release.
func (r *rehearsal) follow(ctx context.Context, t trial, object simulate.Object, form simulate.StoredForm) []plan.Problem {
	item := cmp.Or(form.Content, t.shown)
	tolerated := t.live.Refusals(ctx, t.shown)
	var problems []plan.Problem
	for _, bridge := range r.bridges {
		under := r.replaying(bridge.Server, object)
		storage := under.Storage().Name
		lost, err := under.Lost(ctx, item, storage)
		if err != nil {
			return answer(problems, err)
		}
		item, err = under.Read(ctx, item, storage)
		if err != nil {
			return answer(problems, err)
		}
		for _, name := range lost.Names() {
			problems = append(problems, lossInMigration(name, storage, under.Replays()))
		}
		for refusal := range under.Refusals(ctx, item).Difference(tolerated) {
			problems = append(problems, becomesInvalid(refusal))
		}
	}
	if slices.ContainsFunc(problems, func(problem plan.Problem) bool { return problem.Verdict == verdict.Unknown }) {
		return problems
	}
	item = r.relabelled(item.DeepCopy(), t.shown)
	final := trial{
		change: r.change,
		live:   r.replaying(r.last, object),
		next:   t.next,
		shown:  item,
	}
	migrated := simulate.StoredForm{Version: simulate.VersionOf(item), Content: item, Certain: true}
	return append(problems, final.run(ctx, migrated)...)
}

// replaying lets the API's views of an object stand in for a bridge's webhook, if that is the one which made them.
func (r *rehearsal) replaying(bridge simulate.Server, object simulate.Object) simulate.Server {
	change := crdmodel.Comparison{Live: r.live, Next: bridge.Definition}
	if !change.SameConversion() {
		return bridge.Replaying(nil)
	}
	return bridge.Replaying(object)
}

func lossInMigration(name, storage string, guessed bool) plan.Problem {
	if guessed {
		return webhookNotTried(fmt.Sprintf("%s may be lost: its value is not found in %s", name, storage))
	}
	return pruned(fmt.Sprintf("%s would be lost when it is stored as %s", name, storage))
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
