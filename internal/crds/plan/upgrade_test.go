package plan

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/svm-controller/svm-controller/internal/crds/crdtest"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/references"
	"github.com/svm-controller/svm-controller/internal/crds/simulate"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// outline gives each step as stage:action, with ! for a loss, and then the kinds of the obstacles and the risks.
func outline(p Plan) string {
	var words []string
	for _, step := range p.Steps {
		word := fmt.Sprintf("%d:%s", step.Stage, step.Action)
		if step.Relabel {
			word += "+relabel"
		}
		if step.Action == MoveReferences {
			word += ">" + step.Move.Version
		}
		words = append(words, word+strings.Repeat("!", len(step.Loses)))
	}
	for _, obstacle := range p.Obstacles {
		words = append(words, "obstacle:"+string(obstacle.Kind))
	}
	for _, risk := range p.Risks {
		words = append(words, "risk:"+string(risk.Kind))
	}
	return strings.Join(words, " ")
}

// factsOf returns those of one object that meets no problem.
func factsOf(live, release string) Facts {
	facts := Facts{
		Release:   crdtest.CRD(release),
		Installed: crdtest.CRD(live),
		Problems:  Problems{},
		Objects: &Objects{
			Count:           1,
			Live:            simulate.New(crdtest.Define(live), nil),
			Next:            simulate.New(crdtest.Define(release), nil),
			LiveWithWebhook: simulate.New(crdtest.Define(live), nil),
			Direct:          Problems{},
			OverBridges:     Problems{},
			WrongTypes:      Problems{},
			Users:           Problems{},
		},
	}
	for _, crd := range BridgeCRDs(facts.Installed, facts.Release) {
		facts.Objects.Bridges = append(facts.Objects.Bridges, Bridge{CRD: crd, Server: simulate.New(crdmodel.WithSchemas(crd), nil)})
	}
	return facts
}

func recordIn(version string) references.Records {
	object := &unstructured.Unstructured{}
	object.SetAPIVersion("example.com/" + version)
	return references.Records{{Release: "ns/chart", Objects: []*unstructured.Unstructured{object}}}
}

func TestUpgrade(t *testing.T) {
	var (
		blocked  = Problem{Verdict: verdict.Blocked, Kind: KindStoredVersionRemoved}
		unshared = Problem{Verdict: verdict.Incompatible, Kind: KindNoSharedVersion}
		loss     = Problem{Verdict: verdict.Unsafe, Kind: KindPruned}
		unknown  = Problem{Verdict: verdict.Unknown, Kind: KindNotChecked}
		clients  = Problem{Verdict: verdict.Unsafe, Kind: KindClientsInUse}
		managers = Problem{Verdict: verdict.Blocked, Kind: KindManagedFields}

		liveClients = Problem{Verdict: verdict.Unsafe, Kind: KindClientsInUse, UntilInstalled: true}
	)
	const (
		one, other, both = "v1:storage=a", "v2:storage=a", "v1=a v2:storage=a"
		untrimmed        = "v1:stored=a v2:storage=a"
		bridged          = "0:ApplyBridge 0:Migrate 3:Apply"
	)
	for name, c := range map[string]struct {
		live, release string
		edit          func(*Facts)
		want          string
	}{
		"nothing changes": {one, one, func(*Facts) {}, ""},
		"a new CRD":       {one, one, func(f *Facts) { *f = Facts{Release: f.Release} }, "3:Apply"},
		"a plain release is not followed by a migration": {one, both, func(*Facts) {}, "3:Apply"},
		"unless an upgrade has begun":                    {one, both, func(f *Facts) { f.Begun = true }, "3:Apply 3:Migrate"},
		"a run was interrupted before its last step":     {untrimmed, both, func(f *Facts) { f.Begun = true }, "3:Migrate"},
		"the CRD is its own bridge":                      {untrimmed, other, func(f *Facts) { f.Problems.AddOfCRD(blocked) }, "0:Migrate 3:Apply"},
		"no shared version":                              {one, other, func(f *Facts) { f.Problems.AddOfCRD(unshared) }, bridged},
		"no migration where a webhook converts a stored version that is not served": {
			untrimmed + " webhook", "v1:unserved=a v2:storage=a webhook",
			func(f *Facts) { f.Begun = true },
			"3:Apply",
		},
		"no migration where a stored version that is not served has more fields": {
			"v1:stored=ab v2:storage=a", "v1:unserved=ab v2:storage=a",
			func(f *Facts) { f.Begun = true },
			"3:Apply",
		},
		"a stored version that is not served, and hides nothing": {
			untrimmed, "v1:unserved=a v2:storage=a",
			func(f *Facts) { f.Begun = true },
			"3:Apply 3:Migrate",
		},
		"a run was interrupted after its trim, and a record still needs the webhook": {
			"v1=a v2:storage=x webhook", "v2:storage=x",
			func(f *Facts) {
				convert := func(_ context.Context, item *unstructured.Unstructured, _ string) (*unstructured.Unstructured, error) {
					return item, nil
				}
				f.References.Records = recordIn("v1")
				f.Objects.LiveWithWebhook = simulate.New(f.Objects.Live.Definition, convert)
			},
			"0:MoveReferences>v2 3:Apply",
		},
		"two bridges": {
			"v1:stored=a v2:storage=x webhook", "v3:storage=x",
			func(f *Facts) { f.Problems.AddOfCRD(unshared) },
			"0:Migrate 1:ApplyBridge 1:Migrate 3:Apply",
		},
		"the webhook is needed one last time": {"v1:storage=a v2=x webhook", "v1=a v2:storage=x", func(*Facts) {}, bridged},
		"but not without objects":             {"v1:storage=a v2=x webhook", "v1=a v2:storage=x", func(f *Facts) { f.Objects.Count = 0 }, "3:Apply"},
		"a direct loss":                       {one, both, func(f *Facts) { f.Objects.Direct.Add("a", loss) }, "3:Apply!"},
		"a direct doubt":                      {one, both, func(f *Facts) { f.Objects.Direct.Add("a", unknown) }, "3:Apply obstacle:NotChecked"},
		"a doubt on a way that is not taken":  {one, both, func(f *Facts) { f.Objects.OverBridges.Add("a", unknown) }, "3:Apply"},
		"over a bridge, only its own problems count": {one, other, func(f *Facts) {
			f.Objects.Direct.Add("a", blocked, unknown)
			f.Objects.OverBridges.Add("a", loss)
			f.Objects.DepartingManagers = true
		}, "0:ApplyBridge 0:Migrate+relabel! 3:Apply"},
		"a block that nothing mends": {one, both, func(f *Facts) {
			f.Problems.AddOfCRD(Problem{Verdict: verdict.Blocked, Kind: KindBeingDeleted, Unmendable: true})
		}, "3:Apply obstacle:BeingDeleted"},
		"a loss that nobody can allow": {one, both, func(f *Facts) {
			f.Objects.Direct.Add("a", Problem{Verdict: verdict.Unsafe, Kind: KindPruned, Unmendable: true})
		}, "3:Apply obstacle:Pruned"},
		"a problem only for an apply": {one, both, func(f *Facts) {
			f.Problems.AddOfCRD(Problem{Verdict: verdict.Incompatible, Kind: KindInvalidCRD, OnlyForApply: true})
		}, "3:Apply"},
		"a removal ends only the refusals of its own field": {one, both, func(f *Facts) {
			f.Objects.WrongTypes.Add("a", Problem{Verdict: verdict.Unsafe, Kind: KindPruned, WrongTypeAt: "spec.a.*"})
			f.Objects.Direct.Add("a",
				Problem{Verdict: verdict.Unsafe, Kind: KindInvalid, WrongTypeAt: "spec.a.key"},
				Problem{Verdict: verdict.Unsafe, Kind: KindInvalid, WrongTypeAt: "spec.ab"})
		}, "0:RemoveValues! 3:Apply!"},
		"clients":          {both, other, func(f *Facts) { f.Objects.Users.AddOfCRD(clients) }, "3:Apply risk:ClientsInUse"},
		"a doubt of users": {both, other, func(f *Facts) { f.Objects.Users.AddOfCRD(unknown) }, "3:Apply obstacle:NotChecked"},
		"an earlier writer": {both, other, func(f *Facts) {
			f.Objects.Users.AddOfCRD(Problem{Verdict: verdict.Unsafe, Kind: KindClientsInUse, Past: true})
		}, "3:Apply"},
		"references move first": {both, other, func(f *Facts) { f.References.Records = recordIn("v1") }, "0:MoveReferences>v2 3:Apply"},
		"or last, to a version that is new": {one, "v1:unserved=a v2:storage=a", func(f *Facts) {
			f.References.Records = recordIn("v1")
		}, "3:Apply 3:MoveReferences>v2"},
		"a record without its webhook": {"v1=a v2:storage=x webhook", "v2:storage=x", func(f *Facts) {
			f.References.Records = recordIn("v1")
		}, "0:MoveReferences>v2! 3:Apply"},
		"an old copy of the CRD alone": {both, other, func(f *Facts) { f.References.Records = references.Records{{}} }, "3:Apply"},
		"references follow each bridge": {"v1:stored=a v2:storage=x webhook", "v3:storage=x", func(f *Facts) {
			f.Problems.AddOfCRD(unshared)
			f.References.Children = []references.Child{{Version: "v1"}}
		}, "0:MoveReferences>v2 0:Migrate 1:ApplyBridge 1:MoveReferences>v3 1:Migrate 3:Apply"},

		"a preparation stops before the release": {one, other, func(f *Facts) {
			f.Prepare = true
			f.Problems.AddOfCRD(unshared)
			f.Objects.Users.AddOfCRD(liveClients)
		}, "0:ApplyBridge 0:Migrate"},
		"but applies one that removes nothing":  {one, both, func(f *Facts) { f.Prepare = true }, "3:Apply"},
		"it serves the version that is to stay": {one, "v1:unserved=a v2:storage=a", func(f *Facts) { f.Prepare = true }, "0:ApplyBridge 0:Migrate"},
		"it migrates once, whatever an old operator writes": {both, other, func(f *Facts) {
			f.Mode = Mode{Prepare: true, Migrated: true}
			f.Objects.Direct.Add("a", managers)
			f.References.Children = []references.Child{{Version: "v1"}}
		}, "3:MoveReferences>v2"},
		"its second bridge does cut clients off": {"v1:stored=a v2:storage=x webhook", "v3:storage=x", func(f *Facts) {
			f.Prepare = true
			f.Problems.AddOfCRD(unshared)
			f.Objects.Users.AddOfCRD(liveClients)
		}, "0:Migrate 1:ApplyBridge 1:Migrate risk:ClientsInUse"},
		"a policy that the install replaces is open until then": {both, other, func(f *Facts) {
			f.Objects.Users.AddOfCRD(Problem{Verdict: verdict.Fine, Kind: KindAdmissionRules, UntilInstalled: true})
		}, "3:Apply risk:AdmissionRules"},
		"managers that are kept are tried once": {both, other, func(f *Facts) {
			f.KeepManagers = true
			f.Objects.Direct.Add("a", managers)
		}, "0:Migrate 3:Apply"},
		"and then left": {both, other, func(f *Facts) {
			f.Mode = Mode{KeepManagers: true, Migrated: true}
			f.Objects.Direct.Add("a", managers)
		}, "3:Apply"},
		"what only Helm would meet": {one, both, func(f *Facts) {
			f.Surroundings = Problems{{Verdict: verdict.Blocked, Kind: KindHelmRefuses, OnlyForApply: true}: {}}
		}, "3:Apply"},
		"a CRD of another Helm release": {one, both, func(f *Facts) {
			f.Surroundings = Problems{{Verdict: verdict.Blocked, Kind: KindHelmRefuses}: {}}
		}, "3:Apply obstacle:HelmRefuses"},
		"a new CRD that Helm would not adopt": {one, one, func(f *Facts) { *f = Facts{Release: f.Release, LeftToHelm: true} }, ""},
	} {
		facts := factsOf(c.live, c.release)
		c.edit(&facts)
		if got := outline(Upgrade(facts)); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
