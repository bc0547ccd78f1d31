package check

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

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
	// moved has the paths of the values that are elsewhere after a webhook's conversion, or gone.
	moved sets.Set[string]
}

func newRehearsal(live, release *crdmodel.CRD, webhookOf webhookOf) *rehearsal {
	r := &rehearsal{live: crdmodel.From(live), problems: plan.Problems{}, moved: sets.New[string]()}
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
	r.problems.Add(name, oncePerSubject(problems)...)
}

// problemsOfValues leaves out the doubts, which the plan has as obstacles.
func (r *rehearsal) problemsOfValues() plan.Problems {
	problems := maps.Clone(r.problems)
	maps.DeleteFunc(problems, func(problem plan.Problem, _ plan.Affected) bool { return problem.Subject == "" })
	return problems
}

// carried returns the paths of the values that the webhook has taken to other fields, in every object that has them.
func (r *rehearsal) carried() []string {
	return slices.DeleteFunc(sets.List(r.moved), func(path string) bool {
		return r.problems.Any(func(problem plan.Problem) bool {
			return problem.Kind == plan.KindPruned && crdmodel.Within(path, problem.Subject)
		})
	})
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
		write, err := under.Update(ctx, item, storage)
		if err != nil {
			return answer(problems, err)
		}
		item = write.Stored
		r.noteMoved(under, object, item)
		for refusal := range write.Refusals {
			problems = append(problems, refusedInMigration(refusal, storage))
		}
		for _, name := range lost.Names() {
			problems = append(problems, lossInMigration(name, storage, under.Replays()))
		}
		for refusal := range under.Refusals(ctx, item).Difference(tolerated) {
			problems = append(problems, becomesInvalid(refusal, storage))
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

func (r *rehearsal) noteMoved(under simulate.Server, object simulate.Object, migrated *unstructured.Unstructured) {
	if !under.ConvertsByWebhook() {
		return
	}
	for _, version := range r.live.ServedVersions() {
		for path := range simulate.Missing(object[version], migrated) {
			r.moved.Insert(simulate.AnyIndex(path))
		}
	}
}

// refusedInMigration cannot be allowed, since the migration could not end.
func refusedInMigration(refusal simulate.Refusal, storage string) plan.Problem {
	problem := becomesInvalid(refusal, storage)
	problem.Message = fmt.Sprintf("%s would refuse even the migration's write: %s", storage, refusal.Text)
	if refusal.Required {
		problem.Message = fmt.Sprintf("%s requires %s, and would refuse even the migration's write", storage, refusal.Field)
	}
	problem.Unmendable = true
	return problem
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
	problem := pruned(fmt.Sprintf("%s would be lost in the migration to %s", name, storage))
	problem.Subject = name
	problem.Field = name
	return problem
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
