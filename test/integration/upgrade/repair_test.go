package upgrade

import (
	"context"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/test/harness"
)

func (a app) trimByHand(version string) {
	a.Kubectl("patch", "crd", a.widgets.Name(), "--subresource=status", "--type=merge", "-p", `{"status":{"storedVersions":["`+version+`"]}}`)
}

// strand takes a CRD over a bridge to a release that lacks the version in which its objects are stored.
func (a app) strand(bridge, release *definition) {
	a.t.Helper()
	a.install(serverSide, bridge)
	storage := release.Spec.Versions[0].Name
	a.trimByHand(storage)
	a.install(serverSide, release)
	a.awaitError("request to convert CR from an invalid group/version", a.list(storage))
}

func (a app) expectStatusAdvisesRepair(cause string) {
	a.t.Helper()
	expect(a.t, a.Plugin("status"), done, a.widgets.Name()+": "+cause, "kubectl svm repair "+a.widgets.Name())
}

func TestMainPathARefusedReleaseIsUpgraded(t *testing.T) {
	a := newApp(t)
	before, release := a.begin(serverSide, a.crd("v1*")), a.crd("v2*")
	a.install(serverSide, a.crd("v1 v2*"))
	words := "must appear in spec.versions"
	if server, err := a.Kube.Discovery().ServerVersion(); err == nil && server.Minor > "32" {
		words = "missing from spec.versions"
	}
	a.awaitError(words, func(ctx context.Context) error {
		_, err := a.Cluster.Kubectl(ctx, "apply", "--server-side", "--field-manager=installer", "--dry-run=server", "-f", a.file(release))
		return err
	})
	expect(t, a.upgrade(release), done)
	a.install(serverSide, release)
	a.expectArrived(before, release, blueJSON)
}

func TestMainPathRepairOfStrandedObjects(t *testing.T) {
	a := newApp(t)
	before, release := a.begin(serverSide, a.crd("v1*")), a.crd("v3*")
	expect(t, a.unchanged(func() harness.Result { return a.repair() }), done, "Nothing to do")
	a.install(serverSide, a.crd("v1 v2*"))
	a.Must(a.Cluster.SetStorageVersion(t.Context(), a.widgets, "v2"))
	a.apply("v2", "two", "{size: 2}")
	a.apply("v2", "two", blue)
	a.ExpectStored(a.widgets.Prefix(), map[string]int{a.widgets.APIVersion("v1"): 1, a.widgets.APIVersion("v2"): 1})
	a.strand(a.crd("v1 v2 v3*"), release)

	a.expectStatusAdvisesRepair("objects are stored in v")
	expect(t, a.unchanged(func() harness.Result { return a.repair("--dry-run") }), done, "back into the CRD")
	a.expectSaved(expect(t, a.repair("-o=json", a.keep()), done, `"Repaired"`), `"color":"blue"`)
	a.expectArrived(before, release, blueJSON)
	expect(t, a.unchanged(func() harness.Result { return a.repair() }), done, "Nothing to do")
	a.install(serverSide, a.crd("v3* v4"))
}

func TestRepairLosesAFieldOnlyIfAllowed(t *testing.T) {
	a := newApp(t)
	before, release := a.begin(serverSide, a.crd("v1*")), a.crd("v2*=size")
	a.strand(a.crd("v1 v2*=size"), release)
	stored := a.Stored(a.widgets.Prefix())
	expect(t, a.repair(), failed, "spec.color", allowLoss)
	if after := a.Stored(a.widgets.Prefix()); after[0] != stored[0] || after[1] != stored[1] || len(a.CRD(a.widgets.Name()).Spec.Versions) != 1 {
		t.Fatal("an object was written, or the CRD was not left as it was found")
	}
	a.awaitError("invalid group/version", a.list("v2"))
	a.expectSaved(expect(t, a.repair(allowLoss, "-o=json"), done, "spec.color"), `"color":"blue"`)
	a.expectArrived(before, release, `{"size":1}`)
}

func TestRepairUsesTheOlderReleasesWebhook(t *testing.T) {
	a := newApp(t)
	hook := a.renaming()
	before, older, release := a.begin(serverSide, a.crd("v1*")), a.crd("v1 v2*=size,shade", hook), a.crd("v2*=size,shade")
	a.strand(older, release)
	hook.Down()
	expect(t, a.unchanged(func() harness.Result { return a.repair("-f", a.file(older)) }), failed, "Start it at "+hook.URL)
	a.Must(hook.Up())
	expect(t, a.repair("-f", a.file(older)), done)
	hook.Down()
	a.expectArrived(before, release, shadeJSON)
}

func TestRepairOfAStoredVersionsThatLies(t *testing.T) {
	t.Parallel()
	for name, withEtcd := range map[string]bool{"by the bytes": true, "by who trimmed it": false} {
		t.Run(name, func(t *testing.T) {
			a := newApp(t)
			before, release := a.begin(serverSide, a.crd("v1*")), a.crd("v1 v2*")
			a.install(serverSide, release)
			a.trimByHand("v2")
			a.expectStatusAdvisesRepair(`status.storedVersions was trimmed by "kubectl-patch"`)
			var flags []string
			if withEtcd {
				flags = []string{"--etcd-servers", a.EtcdURL}
			}
			expect(t, a.repair(flags...), done, "Repaired")
			a.expectArrived(before, release, blueJSON)
			expect(t, a.unchanged(func() harness.Result { return a.repair(flags...) }), done, "Nothing to do")
		})
	}
}

func TestRepairOfManagedFields(t *testing.T) {
	a := newApp(t)
	before, release := a.begin(serverSide, a.crd("v1 v2*")), a.crd("v2*")
	a.install(serverSide, release)
	a.awaitError("request to convert CR to an invalid group/version", func(context.Context) error {
		return a.tryApply("v2", "one", blue, metav1.DryRunAll)
	})
	a.expectStatusAdvisesRepair("managedFields name a version that is gone")
	expect(t, a.repair(), done)
	a.expectArrived(before, release, blueJSON)
}

func TestRepairOfAWebhookThatIsGone(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		v2, spec string
		migrated bool
	}{
		"nothing needs it":      {"v2*", blueJSON, false},
		"all objects are in v2": {"v2*=size,shade", shadeJSON, true},
		"a field needs it":      {"v2*=size,shade", `{"size":1}`, false},
	} {
		t.Run(name, func(t *testing.T) {
			a := newApp(t)
			hook, left := a.renaming(), a.crd("v1- "+c.v2)
			if c.v2 == "v2*" {
				hook, left = a.StartConversionWebhook(nil), a.crd("v1 v2*")
			}
			before := a.begin(serverSide, a.crd("v1*"))
			a.install(serverSide, a.crd("v1 "+c.v2, hook))
			if c.migrated {
				expect(t, a.Plugin("migrate", a.widgets.Name(), "--settle-period=2s", "--managed-fields=Relabel"), done)
			}
			hook.Down()
			a.awaitDeadWebhook()
			a.expectStatusAdvisesRepair("the conversion webhook cannot be reached")
			if c.spec == `{"size":1}` {
				expect(t, a.unchanged(func() harness.Result { return a.repair() }), failed, "spec.color", allowLoss)
				a.expectSaved(expect(t, a.repair(allowLoss, "-o=json"), done), `"color":"blue"`)
			} else {
				expect(t, a.repair(), done)
			}
			a.expectArrived(before, left, c.spec)
		})
	}
}
