package upgrade

import (
	"context"
	"slices"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/test/harness"
)

func actions(t *testing.T, result harness.Result) (all []string) {
	for _, step := range harness.Decode[change](t, result).CRDs[0].Plan {
		all = append(all, step.Action)
	}
	return all
}

func TestMainPathUpgradeRenamesAVersion(t *testing.T) {
	t.Parallel()
	for name, installer := range map[string]string{"server-side apply": serverSide, "client-side apply": ""} {
		t.Run(name, func(t *testing.T) {
			a := newApp(t)
			before, release := a.begin(installer, a.crd("v1alpha1*")), a.crd("v1beta1*=size,color,spare")
			release.Labels = map[string]string{"release": "2"}
			planned := actions(t, expect(t, a.Plugin("check", "-f", a.file(release), "-o=json"), failed, "kubectl svm upgrade -f"))
			tried := actions(t, expect(t, a.unchanged(func() harness.Result { return a.upgrade(release, "--dry-run", "-o=json") }), done, `"Planned"`))
			if want := []string{"ApplyBridge", "Migrate", "Apply"}; !slices.Equal(planned, want) || !slices.Equal(tried, want) {
				t.Fatalf("check plans %v, and upgrade %v", planned, tried)
			}

			a.expectSaved(expect(t, a.upgrade(release, "-o=json", a.keep()), done, `"Upgraded"`), `"name":"v1alpha1"`, `"color":"blue"`)
			a.expectArrived(before, release, blueJSON)
			expect(t, a.unchanged(func() harness.Result { return a.upgrade(release) }), done, "Nothing to do")

			later := a.crd("v1beta1* v1")
			later.Labels = map[string]string{"release": "3"}
			a.install(installer, later)
			a.install(installer, release)
			a.expectArrived(before, release, blueJSON)
		})
	}
}

func TestAPlainReleaseIsJustApplied(t *testing.T) {
	a := newApp(t)
	expect(t, a.upgrade(a.crd("v1*")), done, "Upgraded 1 CRD")
	a.expectNotOurs(a.CRD(a.widgets.Name()))
	a.begin(serverSide, a.crd("v1*"))
	stored := a.Stored(a.widgets.Prefix())
	if got := actions(t, expect(t, a.upgrade(a.crd("v1 v2*"), "-o=json"), done)); !slices.Equal(got, []string{"Apply"}) || !slices.Equal(stored, a.Stored(a.widgets.Prefix())) {
		t.Errorf("the plan was %v, or objects were written", got)
	}
	a.install(serverSide, a.crd("v1 v2* v3"))
}

func TestSkippedReleasesAndARollback(t *testing.T) {
	a := newApp(t)
	before := a.begin(serverSide, a.crd("v1*"))
	a.install(serverSide, a.crd("v1- v2*"))
	for _, versions := range []string{"v3 v4*", "v1*"} {
		expect(t, a.upgrade(a.crd(versions)), done)
		a.expectArrived(before, a.crd(versions), blueJSON)
		a.install(serverSide, a.crd(versions))
	}
}

func TestAWebhookIsAddedAndRetired(t *testing.T) {
	a := newApp(t)
	hook := a.renaming()
	before := a.begin(serverSide, a.crd("v1*"))
	a.install(serverSide, a.crd("v1*"))
	both := a.crd("v1 v2*=size,shade", hook)
	hook.Down()
	expect(t, a.unchanged(func() harness.Result { return a.upgrade(both) }), failed, "Start it at "+hook.URL, "Nothing was changed")
	a.Must(hook.Up())
	expect(t, a.upgrade(both), done)

	last := a.crd("v2*=size,shade")
	hook.Down()
	expect(t, a.unchanged(func() harness.Result { return a.upgrade(last) }), failed, "Start it at "+hook.URL)
	a.Must(hook.Up())
	a.Eventually(a.list("v2"))
	expect(t, a.upgrade(last), done)
	hook.Down()
	a.expectArrived(before, last, shadeJSON)
	a.install(serverSide, last)
	a.apply("v2", "one", "{size: 1}")
	if spec := asJSON(a, a.Snapshot(a.widgets.GVR("v2"))[a.namespace+"/one"].Object["spec"]); spec != `{"size":1}` {
		t.Errorf("its manager could not remove the renamed field: %s", spec)
	}
}

func TestAWebhookBridgesVersionsThatNoReleaseShares(t *testing.T) {
	a := newApp(t)
	before, release := a.begin(serverSide, a.crd("v1*")), a.crd("v2=size,shade v3*=size,shade", a.renaming())
	expect(t, a.upgrade(release), done)
	a.expectArrived(before, release, shadeJSON)
}

func TestAFieldIsLostOnlyIfAllowed(t *testing.T) {
	t.Parallel()
	for name, versions := range map[string]string{"in a migration": "v2*=size", "in the release": "v1*=size"} {
		t.Run(name, func(t *testing.T) {
			a := newApp(t)
			before, release := a.begin(serverSide, a.crd("v1*")), a.crd(versions)
			expect(t, a.unchanged(func() harness.Result { return a.upgrade(release) }), failed, "spec.color", allowLoss)
			unwritable := "--backup-dir=" + a.file(release)
			expect(t, a.unchanged(func() harness.Result { return a.upgrade(release, allowLoss, unwritable) }), failed, "could not be saved")
			result := expect(t, a.upgrade(release, allowLoss, "-o=json"), done, "spec.color")
			if a.expectSaved(result, `"color":"blue"`); strings.Contains(result.Stdout+result.Stderr, "blue") {
				t.Errorf("a value was printed: %s", result)
			}
			a.expectArrived(before, release, `{"size":1}`)
		})
	}
}

func TestAnObjectIsLeftInvalidOnlyIfAllowed(t *testing.T) {
	a := newApp(t)
	before, release := a.begin(serverSide, a.crd("v1*")), a.crd("v1*")
	a.Kubectl("patch", a.widgets.Name(), "one", "-n", a.namespace, "--subresource=status", "--type=merge", "-p", `{"status":{"ready":true}}`)
	specOf(release, 0)["color"] = schema{Type: "string", MaxLength: new(int64(3))}
	expect(t, a.unchanged(func() harness.Result { return a.upgrade(release) }), failed, "would become invalid", "spec.color")

	specOf(release, 0)["color"] = schema{Type: "object"}
	release.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["status"].Properties["ready"] = schema{Type: "string"}
	expect(t, a.unchanged(func() harness.Result { return a.upgrade(release) }), failed, "spec.color has a type that the release refuses", "status.ready")
	a.expectSaved(expect(t, a.upgrade(release, allowLoss, "-o=json"), done), `"color":"blue"`, `"ready":true`)
	a.expectArrived(before, release, `{"size":1}`)
}

func TestWhatTheServerWouldRefuseStopsTheWholeBundle(t *testing.T) {
	a := newApp(t)
	other := appIn(t, a.T)
	a.begin(serverSide, a.crd("v1*"))
	other.begin(serverSide, other.crd("v1*"))
	rescoped := other.crd("v2*")
	rescoped.Spec.Scope = apiextensionsv1.ClusterScoped
	expect(t, a.unchanged(func() harness.Result { return a.upgrade(a.crd("v2*"), allowLoss, "-f", a.file(rescoped)) }), failed, "spec.scope cannot change")
}

func TestAnotherManagersChangeStopsTheUpgrade(t *testing.T) {
	a := newApp(t)
	before, release := a.begin(serverSide, a.crd("v1*")), a.crd("v2*")
	held := a.holdAt(writeOf("/widgets/two"), "upgrade", "-f", a.file(release), settle)
	a.install("--server-side --force-conflicts --field-manager=flux", a.crd("v1* v2"))
	expect(t, a.Wait(held.process), failed, `changed meanwhile by "flux"`)
	if live := a.CRD(a.widgets.Name()); !live.Spec.Versions[0].Storage || len(live.Status.StoredVersions) != 2 {
		t.Fatalf("the change was overruled, or the list trimmed: %v", live.Status.StoredVersions)
	}
	expect(t, a.upgrade(release), done)
	a.expectArrived(before, release, blueJSON)
}

func TestCheckSeesClientsOfAVersion(t *testing.T) {
	a := newApp(t)
	a.install(serverSide, a.crd("v1 v2*"))
	unserved := a.file(a.crd("v1- v2*"))
	a.apply("v2", "one", blue)
	expect(t, a.Plugin("check", "-f", unserved), done)

	watch, err := a.Dynamic.Resource(a.widgets.GVR("v1")).Watch(t.Context(), metav1.ListOptions{})
	a.Must(err)
	expect(t, a.Plugin("check", "-f", unserved), failed, "clients are watching v1")
	watch.Stop()

	ctx, stop := context.WithCancel(t.Context())
	go func() {
		_ = harness.Poll(ctx, harness.Timeout, func(ctx context.Context) error {
			_, err := a.Dynamic.Resource(a.widgets.GVR("v1")).Namespace(a.namespace).Get(ctx, "absent", metav1.GetOptions{})
			return err
		})
	}()
	expect(t, a.Plugin("check", "-f", unserved), failed, "clients are calling v1")
	stop()
	expect(t, a.Plugin("check", "-f", unserved, "--verbose"), done, "has been called since the API servers started")

	a.apply("v1", "two", blue)
	expect(t, a.Plugin("check", "-f", unserved), failed, `"gitops" has written through v1 within the last hour`)
	a.Must(a.AgeManagers(t.Context(), a.widgets.Prefix()))
	expect(t, a.Plugin("check", "-f", unserved), done, `"gitops" last wrote through v1`)
}

func TestCheckSaysWhatItMayNotSee(t *testing.T) {
	a := newApp(t)
	a.install(serverSide, a.crd("v1 v2*"))
	a.Kubectl("create", "clusterrole", a.namespace, "--verb=get,list", "--resource=customresourcedefinitions,"+a.widgets.Name())
	a.Kubectl("create", "clusterrolebinding", a.namespace, "--clusterrole", a.namespace, "--user", a.namespace)
	a.Eventually(func(ctx context.Context) error {
		_, err := a.Cluster.Kubectl(ctx, "get", a.widgets.Name(), "--as", a.namespace)
		return err
	})
	reader, release := harness.Via(a.view.Host, a.UserConfig(a.namespace)), a.file(a.crd("v2*"))
	expect(t, a.PluginAs(reader, "check", "-f", release), unknown, "no permission", "clients that still call v1 were not seen")
	expect(t, a.PluginAs(reader, "check", "-f", release, "--allow-unsafe"), done)
	expect(t, a.unchanged(func() harness.Result { return a.PluginAs(reader, "upgrade", "-f", release) }), unknown, "no permission", allowUnsafe)
	expect(t, a.unchanged(func() harness.Result { return a.PluginAs(reader, "upgrade", "-f", release, allowUnsafe) }), unknown, "/metrics", "--min-assurance=Assumed")
	expect(t, a.unchanged(func() harness.Result {
		return a.PluginAs(reader, "upgrade", "-f", release, allowUnsafe, "--min-assurance=Assumed")
	}), failed, "forbidden")
}

func TestMistakes(t *testing.T) {
	a := newApp(t)
	expect(t, a.Plugin("upgrade"), badInput, "-f PATH")
	expect(t, a.Plugin("upgrade", "-f", a.Dir+"/absent.yaml"), badInput, "absent.yaml")
	expect(t, a.Plugin("repair"), badInput, "--all")
	expect(t, a.Plugin("repair", "--all", "widgets"), badInput, "in one way")
	expect(t, a.Plugin("repair", "secrets"), failed, `no CRD defines "secrets"`)
}
