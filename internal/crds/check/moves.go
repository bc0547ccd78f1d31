package check

import (
	"context"
	"fmt"
	"slices"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/crds/references"
	"github.com/svm-controller/svm-controller/internal/crds/simulate"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// References is what names the versions that some CRDs do not serve.
type References struct {
	references.Found
	// Policies has, by CRD, the admission configuration that names a version which it lacks.
	Policies map[string][]verdict.Finding
	// Missed says where the scan could not look.
	Missed []verdict.Finding
}

// FindReferences makes one scan for the named CRDs. all has every installed one. It reads none of their objects whole.
func (c *Cluster) FindReferences(ctx context.Context, names []string, all []*crdmodel.Definition) (References, error) {
	served := slices.DeleteFunc(slices.Clone(all), func(crd *crdmodel.Definition) bool { return crd.ReadVersion() == "" })
	named := slices.DeleteFunc(slices.Clone(served), func(crd *crdmodel.Definition) bool { return !slices.Contains(names, crd.Metadata.Name) })
	found, err := c.references.NewScan(named, newServers(ctx, c.clients).vouch).Finish(ctx)
	result := References{Found: found, Policies: map[string][]verdict.Finding{}}
	for _, crd := range named {
		result.Policies[crd.Metadata.Name] = danglingPolicies(found.Policies, crd, served).Findings()
	}
	for _, problem := range notScanned(found) {
		result.Missed = append(result.Missed, problem.Finding())
	}
	return result, err
}

// PlanMove returns the step with which repair would move a CRD's references, and what each record would lose by it.
func (c *Cluster) PlanMove(
	ctx context.Context, live *crdmodel.CRD, outdated references.To,
) (_ references.Move, losses map[references.Holder][]verdict.Finding) {
	repair := plan.NewRepair(plan.Damage{NeedsRepair: true, References: outdated}, live, nil)
	c.tryWebhook(ctx, repair) // It has findings only about a webhook that the repair brings.
	steps := repair.Plan().Steps
	at := slices.IndexFunc(steps, func(step plan.Step) bool { return step.Action == plan.MoveReferences })
	if at < 0 {
		return references.Move{}, nil
	}
	step := steps[at]
	losses = map[references.Holder][]verdict.Finding{}
	release := simulate.New(crdmodel.WithSchemas(step.Move.Release), nil)
	for _, record := range step.Move.Records.WithObjects() {
		losses[record.Holder] = step.Loses
		if len(step.Loses) == 0 {
			losses[record.Holder] = findingsAbout(record.String(), lossesInRecord(ctx, step.Move, release, record))
		}
	}
	return step.Move, losses
}

// lossesInRecords is for a repair, which may come when nothing is left to say where a field has moved to.
func lossesInRecords(ctx context.Context, steps []plan.Step) []verdict.Finding {
	problems := plan.Problems{}
	for _, step := range steps {
		if step.Action != plan.MoveReferences || len(step.Loses) > 0 {
			continue
		}
		release := simulate.New(crdmodel.WithSchemas(step.Move.Release), nil)
		for _, record := range step.Move.Records {
			problems.Add(record.String(), lossesInRecord(ctx, step.Move, release, record)...)
		}
	}
	return problems.Findings()
}

// lossesInRecord names the fields that a rollback to the moved record would drop without a word.
func lossesInRecord(ctx context.Context, move references.Move, release simulate.Server, record references.Record) []plan.Problem {
	var problems []plan.Problem
	for _, object := range record.Objects {
		var unknown []string
		converted, err := move.Convert(ctx, object)
		if err == nil {
			unknown, err = release.UnknownFields(converted)
		}
		if err != nil {
			problems = append(problems, notChecked("an object in Helm's records could not be converted: "+apierror.Message(err)))
		}
		for _, path := range unknown {
			problem := pruned(fmt.Sprintf("Helm's records set %s, which %s lacks, so a rollback to them would drop it", path, move.Version))
			problem.Remedy = "Do not roll back to those revisions"
			problems = append(problems, problem)
		}
	}
	return problems
}
