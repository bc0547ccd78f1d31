package plan

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/svm-controller/svm-controller/internal/crds/crdtest"
	"github.com/svm-controller/svm-controller/internal/crds/references"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

func TestRepair(t *testing.T) {
	const (
		frozenFirst = "0:ApplyBridge 3:ApplyBridge 3:Migrate+relabel 3:Apply"
		withLoss    = "0:ApplyBridge! 3:ApplyBridge 3:Migrate+relabel 3:Apply"
		renamed     = "v1=a v2:storage=x webhook"
	)
	unexamined := []verdict.Finding{{Kind: KindNotChecked}}
	children := references.To{Children: []references.Child{{Version: "v1"}}}
	for name, c := range map[string]struct {
		live    string
		damage  Damage
		deleted bool
		want    string
	}{
		"a wrong list":       {live: "v1 v2:storage", damage: Damage{NeedsMigration: true}, want: "3:Migrate"},
		"and a hidden field": {live: "v1:unserved=ab v2:storage=a", damage: Damage{NeedsMigration: true}, want: "0:ApplyBridge 3:Migrate+relabel 3:Apply"},
		"a lost version":     {live: "v2:storage=a", damage: Damage{LostVersions: []string{"v1"}}, want: frozenFirst},
		"only references":    {live: "v2:storage", damage: Damage{References: children}, want: "3:MoveReferences>v2"},
		"unseen objects":     {live: "v2:storage", damage: Damage{Unexamined: unexamined}, want: "obstacle:NotChecked"},

		"no webhook, and nothing old is stored": {live: renamed, damage: Damage{WebhookGone: true}, want: frozenFirst},
		"but the list was trimmed":              {live: renamed, damage: Damage{WebhookGone: true, Trimmed: true}, want: withLoss},
		"but a failed list belies it":           {live: renamed, damage: Damage{WebhookGone: true, ListFailed: true}, want: withLoss},
		"etcd ends the doubt":                   {live: renamed, damage: Damage{WebhookGone: true, Trimmed: true, InEtcd: sets.New("v2")}, want: frozenFirst},
		"etcd shows the loss":                   {live: renamed, damage: Damage{WebhookGone: true, InEtcd: sets.New("v1")}, want: withLoss},

		"the fault holds up a deletion": {live: renamed, damage: Damage{WebhookGone: true}, deleted: true, want: "0:Apply!"},
		"something else does":           {live: "v1 v2:storage", damage: Damage{NeedsMigration: true}, deleted: true, want: "3:Migrate!"},
	} {
		live := crdtest.CRD(c.live)
		if c.deleted {
			live.DeletionTimestamp = &metav1.Time{}
		}
		if got := outline(NewRepair(c.damage, live, nil).Plan()); got != "" {
			t.Errorf("%s: got %q for a CRD that needs no repair", name, got)
		}
		c.damage.NeedsRepair = true
		if got := outline(NewRepair(c.damage, live, nil).Plan()); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAnotherRunFinishesARepair(t *testing.T) {
	broken := crdtest.CRD("v2:storage=a")
	bridge := NewRepair(Damage{NeedsRepair: true, LostVersions: []string{"v1"}}, broken, nil).Plan().Steps[0].CRD
	if got, want := bridge.Annotations["svm.dev/repair"], `{"format":1,"remove":["v1"]}`; got != want || !IsFrozen(bridge) {
		t.Fatalf("the bridge has %s, want %s; frozen is %t", got, want, IsFrozen(bridge))
	}
	rest := NewRepair(Damage{NeedsRepair: true}, bridge, nil).Plan()
	if got, want := outline(rest), "3:ApplyBridge 3:Migrate+relabel 3:Apply"; got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
	if left := rest.Steps[2].CRD; !SameCRD(left, broken) {
		t.Errorf("it leaves %+v", left)
	}
}
