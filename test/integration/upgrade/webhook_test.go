package upgrade

import (
	"context"
	"strings"
	"testing"

	"github.com/svm-controller/svm-controller/test/harness"
)

func (a app) awaitDeadWebhook() {
	a.t.Helper()
	a.awaitError("conversion webhook for", func(ctx context.Context) error {
		_, err := a.Cluster.Kubectl(ctx, "get", "-n", a.namespace, "widgets.v1."+a.widgets.Group+"/one", "widgets.v2."+a.widgets.Group+"/one")
		return err
	})
}

func TestRepairOfAllNeverSwitchesAWebhookOff(t *testing.T) {
	a := newApp(t)
	hook := a.StartConversionWebhook(nil)
	a.begin(serverSide, a.crd("v1* v2", hook))
	hook.Down()
	a.awaitDeadWebhook()
	all := func() harness.Result { return a.Plugin("repair", "--all", allowLoss, settle) }
	expect(t, a.unchanged(all), failed, "never switches one off", "kubectl svm repair "+a.widgets.Name())
	a.Must(hook.Up())
	expect(t, a.unchanged(all), done, "Nothing to do")
}

func TestRepairNamesTheManagersOfAVersionThatItStopsServing(t *testing.T) {
	a := newApp(t)
	hook := a.renaming()
	a.install(serverSide, a.crd("v1 v2*=size,shade", hook))
	a.apply("v1", "one", blue)
	before := a.Snapshot(a.widgets.GVR("v2"))
	a.adopt("v1", before[a.namespace+"/one"])
	hook.Down()
	a.awaitDeadWebhook()
	expect(t, a.unchanged(func() harness.Result { return a.repair() }), failed,
		`"gitops" writes v1, which would no longer be served`, `"gitops" owns spec.color in v1`, a.namespace+"/one", allowLoss)

	a.expectSaved(expect(t, a.repair(allowLoss, "-o=json"), done), `"f:color"`)
	if stored := a.storedText(); strings.Contains(stored, "f:color") {
		t.Errorf("an entry owns a path that does not exist: %s", stored)
	}
	a.expectChildNames("v2")
	a.expectArrived(before, a.crd("v1- v2*=size,shade"), shadeJSON)
}

func TestRepairLosesAnOwnerOnlyIfAllowed(t *testing.T) {
	a := newApp(t)
	a.install(serverSide, a.crd("v1 v2*=size,shade", a.renaming()))
	a.apply("v1", "one", blue)
	before, release := a.Snapshot(a.widgets.GVR("v2")), a.crd("v2*=size,shade")
	a.install(serverSide, release)
	a.awaitError("could not find", a.list("v1"))
	expect(t, a.unchanged(func() harness.Result { return a.repair() }), failed, `"gitops" owns spec.color in v1`, allowLoss)
	expect(t, a.unchanged(func() harness.Result { return a.upgrade(release) }), failed, `"gitops" owns spec.color in v1`, allowLoss)
	expect(t, a.repair(allowLoss), done)
	a.expectArrived(before, release, shadeJSON)
}

func TestADryRunSendsObjectsNowhereNew(t *testing.T) {
	a := newApp(t)
	installed, other := a.renaming(), a.renaming()
	a.begin(serverSide, a.crd("v1* v2=size,shade", installed))
	moved := a.crd("v1 v2*=size,shade", other)
	expect(t, a.upgrade(moved, "--dry-run"), failed, "--call-webhook")
	if sent := other.Converted.Load(); sent > 0 {
		t.Fatalf("%d objects were sent to the address in the file", sent)
	}
	expect(t, a.upgrade(a.crd("v2*=size,shade v3=size,shade", installed), "--dry-run"), done, "Dry run")
	expect(t, a.upgrade(moved, "--dry-run", "--call-webhook"), done, "Dry run")
	if other.Converted.Load() == 0 {
		t.Error("--call-webhook sent nothing")
	}
}
