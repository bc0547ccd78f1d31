package check

import (
	"cmp"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/crds/crdtest"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/crds/references"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

func TestPlan(t *testing.T) {
	for name, c := range map[string]struct{ live, next, object, with, want string }{
		"nothing to do":           {"v1:storage=a", "v1:storage=a", "v1=a", "", ""},
		"a plain release":         {"v1:storage=a", "v1=a v2:storage=a", "v1=a", "", "Apply(v1 v2*)"},
		"a stored version goes":   {"v1:stored=a v2:storage=a", "v2:storage=a", "v1=a", "", "Migrate Apply(v2*)"},
		"a renamed version":       {"v1:storage=a", "v2:storage=a", "v1=a", "", "ApplyBridge(v1 v2*) Migrate Apply(v2*)"},
		"a rollback":              {"v1=a v2:storage=a", "v1:storage=a", "v2=a", "", "ApplyBridge(v1* v2) Migrate Apply(v1*)"},
		"a hidden version":        {"v1:stored,unserved=a v2:storage=a", "v2:storage=a", "v1=a", "", "ApplyBridge(v1 v2*) Migrate Apply(v2*)"},
		"the migration loses":     {"v1:storage=ab", "v2:storage=a", "v1=ab", "", "ApplyBridge(v1 v2*) Migrate! Apply(v2*)"},
		"the release loses":       {"v1:storage=ab", "v1:storage=a", "v1=ab", "", "Apply!(v1*)"},
		"a child":                 {"v1:storage=a", "v2:storage=a", "v1=a", "child", "ApplyBridge(v1 v2*) MoveReferences Migrate Apply(v2*)"},
		"only a child":            {"v1=a v2:storage=a", "v2:storage=a", "v2=a", "child", "MoveReferences Apply(v2*)"},
		"a webhook is retired":    {"v1:storage=a v2=x webhook", "v2:storage=x", "v1=a", "call", "ApplyBridge(v1 v2* webhook) Migrate Apply(v2*)"},
		"a webhook is added":      {"v1:storage=a", "v2:storage=x v3=x webhook", "v1=a", "call", "ApplyBridge(v1 v2* webhook) Migrate Apply(v2* v3 webhook)"},
		"and cannot be tried":     {"v1:storage=a", "v2:storage=x v3=x webhook", "v1=a", "", "stops"},
		"the list broke off":      {"v1:storage=a", "v2:storage=a", "v1=a", "cut", "stops"},
		"nothing would be served": {"v1:storage=a", "v1:storage,unserved=a", "v1=a", "", "stops"},
	} {
		f := gather(t, c.live, c.next, c.object, "", c.with)
		if c.with == "child" {
			f.references.Children = []references.Child{{Version: "v1"}}
		}
		if p := plan.Upgrade(f.forPlan()); outline(p) != c.want {
			t.Errorf("%s: got %q, want %q: %v", name, outline(p), c.want, p.Obstacles)
		}
	}
}

func TestPlanRepair(t *testing.T) {
	for name, c := range map[string]struct {
		live, older, managers, lost string
		inEtcd                      sets.Set[string]
		webhookGone                 bool
		want                        string
	}{
		"healthy":                     {live: "v1 v2:storage", managers: "helm@v1"},
		"not yet migrated":            {live: "v1:stored v2:storage", inEtcd: sets.New("v1")},
		"a lost version":              {live: "v2:storage=a", lost: "v1", want: "ApplyBridge(v2* v1 frozen) ApplyBridge(v2* v1) Migrate Apply(v2*)"},
		"two, seen in etcd":           {live: "v3:storage=a", inEtcd: sets.New("v1", "v2"), want: "ApplyBridge(v3* v1 v2 frozen) ApplyBridge(v3* v1 v2) Migrate Apply(v3*)"},
		"with its webhook":            {live: "v2:storage=x", older: "v1=a v2:storage=x webhook", lost: "v1", want: "ApplyBridge(v2* v1 webhook frozen) ApplyBridge(v2* v1 webhook) Migrate Apply(v2*)"},
		"and the webhook's others":    {live: "v3:storage=x", older: "v1=a v2=b v3:storage=x webhook", lost: "v2", want: "ApplyBridge(v3* v2 v1 webhook frozen) ApplyBridge(v3* v2 v1 webhook) Migrate Apply(v3*)"},
		"a list that lies":            {live: "v1 v2:storage", inEtcd: sets.New("v1"), want: "Migrate"},
		"one that may":                {live: "v1 v2:storage trimmed", want: "Migrate"},
		"one that etcd bears out":     {live: "v1 v2:storage trimmed", inEtcd: sets.New("v2")},
		"a manager of a gone version": {live: "v2:storage", managers: "helm@v1", want: "Migrate"},
		"a needless webhook":          {live: "v1=a v2:storage=a webhook", webhookGone: true, want: "Apply(v1 v2*)"},
		"a webhook that clients need": {live: "v1=a v2:storage=x webhook", webhookGone: true, want: "ApplyBridge(v1 v2* frozen) ApplyBridge(v1 v2*) Migrate Apply(v1- v2*)"},
		"one that objects need":       {live: "v1:stored=a v2:storage=x webhook", webhookGone: true, want: "ApplyBridge!(v1 v2* frozen) ApplyBridge(v1 v2*) Migrate Apply(v1- v2*)"},
	} {
		managers := objectsByManager{}
		managers.add(crdtest.ManagedBy(c.managers))
		d := Diagnosis{Stored: judgeStored(crdtest.Define(c.live), 1, managers), InEtcd: c.inEtcd, WebhookGone: c.webhookGone}
		var older *crdmodel.CRD
		d.LostVersion = c.lost
		if c.older != "" {
			older = crdtest.CRD(c.older)
		}
		if got := outline(plan.NewRepair(d.damage(), crdtest.CRD(c.live), older).Plan()); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestARepairFromANewerReleaseIsLeftAlone(t *testing.T) {
	live := crdtest.CRD("v1 v2:storage")
	live.Annotations = map[string]string{"svm.dev/repair": `{"format":2}`}
	if got := outline(plan.NewRepair(Diagnosis{Stored: judgeStored(crdmodel.From(live), 0, nil)}.damage(), live, nil).Plan()); got != "stops" {
		t.Error(got)
	}
}

func TestJudgeTraffic(t *testing.T) {
	type calls = apiservers.Traffic
	for name, c := range map[string]struct {
		departs       string
		before, after calls
		want          verdict.Verdict
	}{
		"never called":               {"v1", calls{}, calls{}, ""},
		"called once":                {"v1", calls{Others: 9}, calls{Others: 9}, verdict.Fine},
		"called now":                 {"v1", calls{Others: 9}, calls{Others: 10}, verdict.Unsafe},
		"listed now":                 {"v1", calls{}, calls{Lists: 1}, verdict.Unsafe},
		"watched":                    {"v1", calls{Watches: 1}, calls{Watches: 1}, verdict.Unsafe},
		"watched, being the default": {"v2", calls{Watches: 1}, calls{Watches: 1, Lists: 1}, ""},
	} {
		change := crdmodel.Compare(crdtest.Define("v1 v2:storage"), crdtest.Define(map[string]string{"v1": "v2:storage", "v2": "v1:storage"}[c.departs]))
		resource := change.Live.Resource(c.departs)
		type byResource = map[schema.GroupVersionResource]calls
		var got verdict.Verdict
		for _, p := range judgeTraffic(change, traffic{before: byResource{resource: c.before}, after: byResource{resource: c.after}}) {
			got = cmp.Or(got, p.Verdict)
		}
		if got != c.want {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

// outline gives each step's action, with the versions of its CRD: * is stored, - is not served, and ! marks a loss.
func outline(p plan.Plan) string {
	if len(p.Obstacles) > 0 {
		return "stops"
	}
	var words []string
	for _, step := range p.Steps {
		word := string(step.Action) + strings.Repeat("!", min(len(step.Loses), 1))
		if step.CRD != nil {
			var versions []string
			for _, v := range step.CRD.Spec.Versions {
				versions = append(versions, v.Name+map[bool]string{true: "*"}[v.Storage]+map[bool]string{false: "-"}[v.Served])
			}
			if crdmodel.From(step.CRD).ConvertsByWebhook() {
				versions = append(versions, "webhook")
			}
			if plan.IsFrozen(step.CRD) {
				versions = append(versions, "frozen")
			}
			word += "(" + strings.Join(versions, " ") + ")"
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}
