package check

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/crds/simulate"
)

// blindSpots finds the values that a version shows or stores today, and would not.
func (t trial) blindSpots(ctx context.Context, stored *unstructured.Unstructured) ([]plan.Problem, error) {
	storedIn := simulate.VersionOf(stored)
	var problems []plan.Problem
	for _, version := range t.change.Shared {
		usedNext := t.next.Serves(version) || version == t.next.Storage().Name
		matters := version == storedIn || t.live.Serves(version) && usedNext
		readAsBefore := t.change.SameConversion() && t.unchanged(storedIn, version)
		if !matters || readAsBefore {
			continue
		}
		before, err := t.live.Through(ctx, stored, version)
		if err != nil {
			return problems, err
		}
		after, err := t.next.Read(ctx, stored, version)
		if err != nil {
			return problems, err
		}
		for _, name := range simulate.Missing(before, after).Names() {
			problems = append(problems, t.loss(name, whenApplied, "the release's "+version+" does not keep such values"))
		}
	}
	return problems, nil
}

// unreadable finds the stored values that some served version shows today, and none would.
func (t trial) unreadable(ctx context.Context, stored *unstructured.Unstructured) ([]plan.Problem, error) {
	changes := func(version string) bool { return !t.next.Serves(version) || !t.sameRoute(stored, version) }
	if !slices.ContainsFunc(t.live.ServedVersions(), changes) {
		return nil, nil
	}
	if t.next.ReadVersion() == "" {
		problem := pruned("the new CRD serves no version, so objects could not be read")
		problem.Unmendable = true
		return []plan.Problem{problem}, nil
	}
	after, err := t.next.LostByAll(ctx, stored)
	if len(after) == 0 {
		return nil, err
	}
	before, _ := t.live.LostByAll(ctx, stored) // If this fails, every loss counts as new.
	return t.newLosses(before, after, whenApplied, "no version that it serves keeps such values"), nil
}

// lostOnWrite finds the stored values that a write through a version would erase, and does not today.
func (t trial) lostOnWrite(ctx context.Context, stored *unstructured.Unstructured, version string) ([]plan.Problem, error) {
	after, err := t.next.Lost(ctx, stored, version, t.next.Storage().Name)
	if len(after) == 0 {
		return nil, err
	}
	// If these fail, every loss counts as new.
	before, _ := t.live.LostByAll(ctx, stored, t.live.Storage().Name)
	if t.live.Serves(version) {
		before, _ = t.live.Lost(ctx, stored, version, t.live.Storage().Name)
	}
	storage := t.next.Storage().Name
	keptInStorage := after
	if inStorage, err := t.next.Lost(ctx, stored, storage); err == nil {
		keptInStorage = after.Without(inStorage)
	}
	problems := t.newLosses(before, after.Without(keptInStorage), "at the next write", "the storage version, "+storage+", does not keep such values")
	return append(problems, t.lostThrough(version, before, keptInStorage)...), nil
}

// lostThrough is for a version that drops what the storage version keeps. Nothing is lost before a client writes through it.
func (t trial) lostThrough(version string, before, after simulate.LostFields) []plan.Problem {
	cause := version + " does not keep such values"
	if version == t.next.PreferredVersion() {
		cause += ", and as the preferred version it is the one that a plain kubectl annotate or edit uses"
	}
	problems := t.newLosses(before, after, "at any write through "+version, cause)
	storage := t.next.Storage()
	for i := range problems {
		if problems[i].Kind == plan.KindPruned && storage.Served && !t.change.WebhookRemoved {
			problems[i].Remedy = fmt.Sprintf("Take those values out first, or install the release, which changes no object, and then move them "+
				"to fields that both versions have. Until then, write only through %s, as in kubectl edit %s.%[1]s.%[3]s",
				storage.Name, t.next.Spec.Names.Plural, t.next.Spec.Group)
		}
	}
	return problems
}

// lostOnWayBack finds the values that reach the next storage version, and that the running webhook does not bring back.
func (t trial) lostOnWayBack(there, back *unstructured.Unstructured) []plan.Problem {
	storage := simulate.VersionOf(there)
	if simulate.VersionOf(back) == "" {
		problem := webhookNotTried(fmt.Sprintf("a dry run of a patch was refused, "+
			"so what the conversion webhook makes of objects that are stored in %s was not seen", storage))
		problem.Remedy = remedyDryRun
		return []plan.Problem{problem}
	}
	lostOnWayThere := simulate.Unaccounted(t.shown, there)
	var problems []plan.Problem
	for _, name := range simulate.Unaccounted(t.shown, back).Without(lostOnWayThere).Names() {
		problems = append(problems, pruned(fmt.Sprintf("%s does not come back from %s in a dry run, and would be lost", name, storage)))
	}
	return problems
}

func (t trial) newLosses(before, after simulate.LostFields, when, cause string) []plan.Problem {
	if !t.live.Replays() || t.next.Replays() { // A guess does not excuse a certain loss.
		after = after.Without(before)
	}
	var problems []plan.Problem
	for _, name := range after.Names() {
		problem := t.loss(name, when, cause)
		if t.next.Replays() {
			problem = webhookNotTried(name + " may be lost: its value is not found in every version that it must pass through")
		}
		problems = append(problems, problem)
	}
	return problems
}

const whenApplied = "when the release is applied"

// loss says which event loses a field, and why.
func (t trial) loss(name, when, cause string) plan.Problem {
	switch {
	case t.change.WebhookRemoved:
		cause = "without the conversion webhook, only fields that the versions have in common are kept"
	case t.next.ConvertsByWebhook() && !t.next.Replays():
		cause = "such values do not come back from the release's schemas and conversion webhook"
	}
	problem := pruned(fmt.Sprintf("%s would be lost %s: %s", name, when, cause))
	problem.Subject = name
	problem.Field = name
	return problem
}
