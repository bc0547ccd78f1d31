package upgrade

import (
	"context"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const newLabel = `{"metadata":{"labels":{"touched":"yes"}}}`

func (a app) expectGuarded(err error) {
	a.t.Helper()
	if !apierrors.IsInvalid(err) || !strings.Contains(err.Error(), "could lose a value") {
		a.t.Fatalf("want a refusal by the guard, got %v. etcd holds %s", err, a.storedText())
	}
}

func TestMainPathNoWriteLosesAValueWhileALostVersionIsBack(t *testing.T) {
	a := newApp(t)
	a.begin(serverSide, a.crd("v1*"))
	a.strand(a.crd("v1 v2*=size"), a.crd("v2*=size"))
	stored := a.Stored(a.widgets.Prefix())
	expect(t, a.killedAt(1, "repair", a.widgets.Name(), settle), killed)
	a.Eventually(a.list("v2"))

	for _, version := range []string{"v1", "v2"} {
		a.expectGuarded(a.tryPatch(version, "one", newLabel))
		a.expectGuarded(a.tryPatch(version, "one", "{}"))
	}
	a.expectGuarded(a.tryPatch("v2", "one", `{"status":{"ready":true}}`, "status"))
	a.expectGuarded(a.tryApply("v1", "three", blue))

	a.expectSaved(expect(t, a.repair("-o=json"), failed, "spec.color", allowLoss), `"color":"blue"`)
	if !slices.Equal(stored, a.Stored(a.widgets.Prefix())) {
		t.Errorf("an object was written: %s", a.storedText())
	}
	a.Eventually(func(context.Context) error { return a.tryApply("v2", "three", "{size: 3}") })
}

func TestARepairsMigrationAcceptsOnlyWritesThatLoseNothing(t *testing.T) {
	a := newApp(t)
	before, release := a.begin(serverSide, a.crd("v1*")), a.crd("v2*")
	a.strand(a.crd("v1 v2*"), release)
	held := a.holdAt(writeOf("/widgets/two"), "repair", a.widgets.Name(), settle)
	a.expectGuarded(a.tryPatch("v1", "two", `{"spec":{"note":"only v1 has this"}}`))
	a.Must(a.tryPatch("v2", "two", newLabel))
	expect(t, held.finish(), done)
	a.expectArrived(before, release, blueJSON)
}

func TestMainPathNoWriteLosesAValueOnABridge(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		v2, spec string
		webhook  bool
	}{
		"no conversion":                  {v2: "v2*", spec: blueJSON},
		"a webhook that drops the field": {v2: "v2*=size,shade", spec: shadeJSON, webhook: true},
	} {
		t.Run(name, func(t *testing.T) {
			a := newApp(t)
			live, release := a.crd("v1*=size,color,note"), a.crd(c.v2)
			if c.webhook {
				live = a.crd("v1*=size,color,note v2=size,shade", a.renaming())
			}
			before := a.begin(serverSide, live)
			held := a.holdAt(writeOf("/widgets/two"), "upgrade", "-f", a.file(release), settle)
			a.expectGuarded(a.tryPatch("v1", "two", `{"spec":{"note":"only v1 has this"}}`))
			a.expectGuarded(a.tryApply("v1", "three", "{note: new}"))
			a.Must(a.tryPatch("v2", "two", newLabel))
			expect(t, held.finish(), done)
			a.expectArrived(before, release, c.spec)
		})
	}
}

func TestABridgeThatCanLoseNothingRefusesNothing(t *testing.T) {
	a := newApp(t)
	before, release := a.begin(serverSide, a.crd("v1*")), a.crd("v2*=size,color,spare")
	held := a.holdAt(writeOf("/widgets/two"), "upgrade", "-f", a.file(release), settle)
	a.apply("v1", "two", "{size: 2, color: blue}")
	a.apply("v1", "two", blue)
	expect(t, held.finish(), done)
	a.expectArrived(before, release, blueJSON)
}

// The first release wrote this annotation, and no guard.
func TestARepairThatAnEarlierReleaseBeganCarriesOn(t *testing.T) {
	a := newApp(t)
	before, release := a.begin(serverSide, a.crd("v1*")), a.crd("v2*")
	a.strand(a.crd("v1 v2*"), release)
	a.Kubectl("patch", "crd", a.widgets.Name(), "--field-manager=svm-controller", "--type=json", "-p", `[
		{"op": "add", "path": "/metadata/annotations", "value": {"svm.dev/repair": "{\"format\":1,\"remove\":[\"v1\"]}"}},
		{"op": "add", "path": "/spec/versions/-", "value": {"name": "v1", "served": true, "storage": false,
			"schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}}]`)
	a.Eventually(a.list("v1"))
	expect(t, a.repair(), done, "Repaired")
	a.expectArrived(before, release, blueJSON)
	if left := a.CRD(a.widgets.Name()).Annotations; len(left) > 0 {
		t.Errorf("the CRD is left with %v", left)
	}
}
