package upgrade

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/svm-controller/svm-controller/test/harness"
)

// killPoints is more than the writes that any run below needs, so that each is the last one for some seed.
const killPoints = 14

// interrupted is a command, and the state that it starts from.
type interrupted struct {
	name             string
	repairs, renames bool
}

var interruptions = []interrupted{
	{name: "upgrade"},
	{name: "repair", repairs: true},
	{name: "upgrade behind a webhook", renames: true},
	{name: "repair behind a webhook", repairs: true, renames: true},
}

// TestKilledAtEveryWrite runs CRD_KILL_SEEDS seeds from FIRST_SEED. Four rounds over the writes
// kill each command at each. After those, the rerun is killed too.
func TestKilledAtEveryWrite(t *testing.T) {
	t.Parallel()
	for _, seed := range harness.Seeds(t, "CRD_KILL", killPoints) {
		round, write := int(seed-1)/killPoints, int64(seed-1)%killPoints+1
		// upgrade and repair alternate from write to write, so that the first round has both.
		c := interruptions[(round%len(interruptions))^int(write%2)]
		kills := []int64{write}
		if round >= len(interruptions) {
			kills = append(kills, rand.New(rand.NewPCG(seed, 0)).Int64N(killPoints-write+1)+1)
		}
		t.Run(fmt.Sprintf("seed %d, %s, writes %v", seed, c.name, kills), func(t *testing.T) { c.run(newApp(t), kills) })
	}
}

func (c interrupted) run(a app, kills []int64) {
	color := "color"
	bridge, release := a.crd("v1 v2*"), a.crd("v2*")
	if c.renames {
		color = "shade"
		bridge, release = a.crd("v1 v2*=size,shade", a.renaming()), a.crd("v2*=size,shade")
	}
	before := a.begin(serverSide, a.crd("v1*"))
	a.adopt("v1", before[a.namespace+"/one"])
	a.record("v1")
	owners := a.ownersOfHolders()
	args := []string{"upgrade", "-f", a.file(release), settle}
	if c.repairs {
		a.strand(bridge, release)
		args = []string{"repair", a.widgets.Name(), "-f", a.file(a.withOlderField(bridge)), settle}
	} else if c.renames {
		a.install(serverSide, bridge)
	}

	stopClient := a.startClient()
	for i, write := range kills {
		result := a.killedAt(write, args...)
		if i == 0 && write == 1 {
			expect(a.t, result, killed)
		}
		if result.ExitCode != killed {
			expect(a.t, result, done)
		}
		a.t.Logf("at write %d: exit code %d", write, result.ExitCode)
	}
	expect(a.t, a.Plugin(args...), done)
	accepted := stopClient()

	for key, object := range a.Snapshot(a.widgets.GVR("v2")) {
		want := map[string]string{"gitops": `{"f:spec":{"f:` + color + `":{},"f:size":{}}}`}
		if diff := cmp.Diff(want, ownersOf(object)); diff != "" {
			a.t.Errorf("the owners of %s have changed: %s", key, diff)
		}
	}
	if diff := cmp.Diff(owners, a.ownersOfHolders()); diff != "" {
		a.t.Errorf("the owners of the child or of Helm's record have changed: %s", diff)
	}
	a.expectLabels(accepted)
	a.expectChildNames("v2")
	manifest, err := a.HelmManifest(a.t.Context(), a.namespace, "shop")
	if a.Must(err); !strings.Contains(manifest, a.widgets.APIVersion("v2")) || !strings.Contains(manifest, color+": blue") {
		a.t.Errorf("Helm's record has %s", manifest)
	}
	a.expectArrived(before, release, `{"`+color+`":"blue","size":1}`)
	if left := a.CRD(a.widgets.Name()).Annotations; len(left) > 0 {
		a.t.Errorf("the CRD is left with %v", left)
	}
	a.install(serverSide, a.crd("v2* v3"))
}

// withOlderField gives v1 a field that v2 lacks and no object uses, so that a repair takes the steps that guard against its loss.
func (a app) withOlderField(older *definition) *definition {
	older = older.DeepCopy()
	specOf(older, 0)["note"] = schema{Type: "string"}
	return older
}

// ownersOf leaves out the client, whose labels are checked by their values.
func ownersOf(object metav1.Object) map[string]string {
	owners := map[string]string{}
	for _, entry := range object.GetManagedFields() {
		if entry.Manager != "client" {
			owners[entry.Manager] += entry.FieldsV1.String()
		}
	}
	return owners
}

func (a app) ownersOfHolders() []map[string]string {
	child, err := a.Kube.CoreV1().ConfigMaps(a.namespace).Get(a.t.Context(), "child", metav1.GetOptions{})
	a.Must(err)
	record, err := a.Kube.CoreV1().Secrets(a.namespace).Get(a.t.Context(), harness.HelmRecordName("shop"), metav1.GetOptions{})
	a.Must(err)
	return []map[string]string{ownersOf(child), ownersOf(record)}
}

// startClient keeps labelling a Widget, through the version that stays, and the child. stop returns the labels that were accepted.
func (a app) startClient() (stop func() map[string][]string) {
	ctx, cancel := context.WithCancel(a.t.Context())
	accepted := map[string][]string{}
	var running sync.WaitGroup
	running.Go(func() {
		for i := 0; ctx.Err() == nil; i++ {
			label := fmt.Sprint("write-", i)
			patch := []byte(`{"metadata":{"labels":{"` + label + `":"1"}}}`)
			for name, client := range a.clientsTargets() {
				if _, err := client.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: "client"}); err == nil {
					accepted[name] = append(accepted[name], label)
				}
			}
			time.Sleep(250 * time.Millisecond)
		}
	})
	return func() map[string][]string {
		cancel()
		running.Wait()
		return accepted
	}
}

func (a app) clientsTargets() map[string]dynamic.ResourceInterface {
	return map[string]dynamic.ResourceInterface{
		"one":   a.Dynamic.Resource(a.widgets.GVR("v2")).Namespace(a.namespace),
		"child": a.Dynamic.Resource(corev1.SchemeGroupVersion.WithResource("configmaps")).Namespace(a.namespace),
	}
}

func (a app) expectLabels(accepted map[string][]string) {
	a.t.Helper()
	for name, client := range a.clientsTargets() {
		object, err := client.Get(a.t.Context(), name, metav1.GetOptions{})
		a.Must(err)
		if len(accepted[name]) == 0 {
			a.t.Errorf("no write to %s was accepted", name)
		}
		entries := fmt.Sprint(object.GetManagedFields())
		for _, label := range accepted[name] {
			if object.GetLabels()[label] == "" || !strings.Contains(entries, `"f:`+label+`"`) {
				a.t.Fatalf("%s has lost the label %s, or its owner: %v, %s", name, label, object.GetLabels(), entries)
			}
		}
	}
}
