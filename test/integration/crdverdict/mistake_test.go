package crdverdict_test

import (
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/svm-controller/svm-controller/test/harness"
)

// mistake is a release that is sure to do harm if it is just applied.
type mistake struct {
	name string
	// renames puts the scenario in a group whose versions differ.
	renames bool
	plan    func(*scenario, dice)
}

// mistakes are the first seeds, one each, so that the shortest run has them all.
var mistakes = []mistake{
	{name: "a field goes", plan: func(s *scenario, d dice) {
		s.next = s.live().clone()
		s.next.versions[0].dropField(d)
	}},
	{name: "the new storage version lacks a field", plan: func(s *scenario, d dice) {
		s.next = bothVersions("v2", "")
		s.next.versions[1].dropField(d)
	}},
	{name: "a stored version goes", plan: func(s *scenario, d dice) {
		s.add(d, bothVersions("v2", ""))
		s.next = onlyV2()
	}},
	{name: "a version goes after a trim by hand", plan: func(s *scenario, d dice) {
		s.add(d, bothVersions("v2", ""))
		s.end(trimmedByHand)
		s.next = onlyV2()
	}},
	{name: "a version goes after the built-in migrator failed", plan: func(s *scenario, d dice) {
		s.add(d, bothVersions("v2", ""))
		s.end(builtInFailed)
		s.next = onlyV2()
	}},
	{name: "a version goes that managedFields name", plan: func(s *scenario, d dice) {
		s.add(d, bothVersions("v2", ""))
		s.end(builtInSucceeded)
		s.next = onlyV2()
	}},
	{name: "a version goes that an ownerReference names", plan: func(s *scenario, d dice) {
		s.add(d, bothVersions("v2", ""))
		s.end(relabelled)
		s.next, s.childNames = onlyV2(), "v1"
	}},
	{name: "a version goes that Helm's record names", plan: func(s *scenario, d dice) {
		s.add(d, bothVersions("v2", ""))
		s.end(relabelled)
		s.next, s.recordNames = onlyV2(), "v1"
	}},
	{name: "the webhook goes too early", renames: true, plan: func(s *scenario, d dice) {
		s.add(d, bothVersions("v1", "faithful"))
		s.next = bothVersions("v2", "")
	}},
	{name: "the webhook drops a value that other fields repeat", renames: true, plan: func(s *scenario, d dice) {
		s.add(d, bothVersions("v1", "lossyUp"))
		s.next, s.repeats = bothVersions("v2", "lossyUp"), true
	}},
	{name: "objects become invalid", plan: func(s *scenario, d dice) {
		s.next, s.repeats = s.live().clone(), false
		s.next.versions[0].constraint = pick(d, "short", "rule")
	}},
	{name: "a field changes its type", plan: func(s *scenario, _ dice) {
		s.next = s.live().clone()
		s.next.versions[0].constraint = "integer"
	}},
	{name: "the CRD has a flaw", plan: func(s *scenario, d dice) {
		s.next = s.live().clone()
		s.next.flaw = pick(d, flaws...)
	}},
	{name: "admission replaces a value in the migration", plan: func(s *scenario, _ dice) {
		s.next, s.mutator = onlyV2(), replacesColor
	}},
	{name: "a version goes that a policy names", plan: func(s *scenario, d dice) {
		s.add(d, bothVersions("v2", ""))
		s.end(relabelled)
		s.next, s.policyNames = onlyV2(), "v1"
	}},
	{name: "the chart drops the CRD", plan: func(s *scenario, d dice) {
		s.next, s.helm = s.live().clone(), pick(d, harness.HelmVersions...)
		s.next.leftOut = true
	}},
}

// mistakeOf returns nil for a seed that is left to the dice.
func mistakeOf(seed uint64) *mistake {
	count := uint64(len(mistakes))
	switch {
	case seed <= count:
		return &mistakes[(seed+count-1)%count]
	case seed%4 == 1:
		return &mistakes[seed/4%count]
	}
	return nil
}

func bothVersions(storage, webhook string) release {
	return release{storage: storage, webhook: webhook, versions: []version{
		{name: "v1", served: true, fields: slices.Clone(allFields)},
		{name: "v2", served: true, fields: slices.Clone(allFields)},
	}}
}

func onlyV2() release {
	return release{storage: "v2", versions: bothVersions("v2", "").versions[1:]}
}

func TestTheDefaultSeedsHaveEveryMistake(t *testing.T) {
	kinds := sets.New[string]()
	for seed := uint64(1); seed <= defaultSeeds; seed++ {
		s := newScenario(seed)
		kinds.Insert(s.mistake, when(s.ordinary, "ordinary"), when(s.repairs(seed), "repair"), string(s.mutator), s.helm, when(s.isRetried(seed), "applier"))
	}
	want := sets.New("ordinary", "repair", string(addsALabel), "applier").Insert(harness.HelmVersions...)
	for _, m := range mistakes {
		want.Insert(m.name)
	}
	if lacking := want.Difference(kinds); len(lacking) > 0 {
		t.Errorf("no seed has %v", sets.List(lacking))
	}
}
