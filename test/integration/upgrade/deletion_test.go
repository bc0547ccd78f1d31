package upgrade

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/svm-controller/svm-controller/test/harness"
)

const allowDeletion = "--allow-deletion"

// deleteCRD begins a deletion that cannot run, and waits until the server has tried.
func (a app) deleteCRD() {
	a.t.Helper()
	a.Kubectl("delete", "crd", a.widgets.Name(), "--wait=false")
	a.Eventually(func(ctx context.Context) error {
		live, err := a.Cluster.CRD(ctx, a.widgets.Name())
		if err == nil && !strings.Contains(fmt.Sprint(live.Status.Conditions), "InstanceDeletionFailed") {
			return errors.New("the deletion has not failed yet")
		}
		return err
	})
}

func (a app) awaitDeletion() {
	a.t.Helper()
	a.awaitError("not found", func(ctx context.Context) error {
		_, err := a.Cluster.CRD(ctx, a.widgets.Name())
		return err
	})
}

// objectsUnchanged is unchanged for a CRD that is being deleted, whose status the server keeps writing.
func (a app) objectsUnchanged(run func() harness.Result) harness.Result {
	a.t.Helper()
	stored, generation := a.Stored(a.widgets.Prefix()), a.CRD(a.widgets.Name()).Generation
	result := run()
	if !slices.Equal(stored, a.Stored(a.widgets.Prefix())) || generation != a.CRD(a.widgets.Name()).Generation {
		a.t.Fatalf("the objects or the CRD's spec have changed: %s", result)
	}
	return result
}

func TestADeletionThatHangsOnAWebhookRunsOnlyIfAllowed(t *testing.T) {
	a := newApp(t)
	hook := a.StartConversionWebhook(nil)
	a.begin(serverSide, a.crd("v1*"))
	a.install(serverSide, a.crd("v1 v2*", hook))
	a.Must(a.Cluster.SetStorageVersion(t.Context(), a.widgets, "v2"))
	a.apply("v2", "other", "{color: green}") // It sorts between the two that are stored in v1.
	hook.Down()
	a.Kubectl("patch", "crd", a.widgets.Name(), "--type=merge", "-p", `{"spec":{"names":{"categories":["any"]}}}`) // This empties the watch cache.
	a.awaitError("conversion webhook for", a.list("v2"))
	a.deleteCRD()

	status := expect(t, a.Plugin("status"), done, "is being deleted")
	if strings.Contains(status.Stdout, "kubectl svm repair") {
		t.Errorf("status advises the repair: %s", status)
	}
	release := a.crd("v1 v2*")
	expect(t, a.Plugin("check", "-f", a.file(release), allowUnsafe), failed, "is being deleted")
	expect(t, a.objectsUnchanged(func() harness.Result { return a.upgrade(release, allowLoss, allowUnsafe) }), failed, "is being deleted")
	expect(t, a.objectsUnchanged(func() harness.Result { return a.repair(allowLoss) }), failed, "is being deleted", allowDeletion)

	result := expect(t, a.repair(allowDeletion, "-o=json"), done, "lets the deletion run")
	a.expectSaved(result, `"name":"one"`, `"color":"green"`, `"name":"two"`)
	if strings.Contains(result.Stdout, "no copy") {
		t.Errorf("all was saved, but: %s", result)
	}
	a.awaitDeletion()
}

func TestADeletionThatHangsOnALostVersionNamesWhatCannotBeSaved(t *testing.T) {
	a := newApp(t)
	a.begin(serverSide, a.crd("v1*"))
	a.strand(a.crd("v1 v2*"), a.crd("v2*"))
	a.deleteCRD()
	expect(t, a.objectsUnchanged(func() harness.Result { return a.repair() }), failed, "is being deleted", allowDeletion)
	expect(t, a.objectsUnchanged(func() harness.Result { return a.Plugin("repair", "--all") }), failed, allowDeletion)
	expect(t, a.objectsUnchanged(func() harness.Result { return a.repair(allowDeletion, "--dry-run") }), done, "no copy", "namespace "+a.namespace)
	expect(t, a.objectsUnchanged(func() harness.Result {
		return a.repair(allowDeletion, "--etcd-servers", a.EtcdURL, "--etcd-prefix=/other")
	}), failed, "this cluster's")

	a.expectSaved(expect(t, a.repair(allowDeletion, "--etcd-servers", a.EtcdURL, "-o=json"), done), `"name":"one"`, `"name":"two"`, `"color":"blue"`)
	a.awaitDeletion()
}

func TestADeletionThatBeginsAfterThePlanStopsTheRepair(t *testing.T) {
	a := newApp(t)
	a.begin(serverSide, a.crd("v1*"))
	a.strand(a.crd("v1 v2*"), a.crd("v2*"))
	held := a.holdAt(writeOf("customresourcedefinitions/"+a.widgets.Name()), "repair", a.widgets.Name(), settle)
	a.deleteCRD()
	expect(t, a.objectsUnchanged(held.finish), failed, "is being deleted")
}
