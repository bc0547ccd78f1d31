package upgrade

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/svm-controller/svm-controller/test/harness"
)

// policy returns a ValidatingAdmissionPolicy and its binding. Their name is the namespace.
func (a app) policy(match, expression string) string {
	return fmt.Sprintf(`---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec: {matchConstraints: {%s}, validations: [{expression: %q}]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}
`, a.namespace, match, expression)
}

// noRed is a policy that names some versions, and denies red Widgets.
func (a app) noRed(versions string) string {
	rules := fmt.Sprintf("resourceRules: [{apiGroups: [%s], apiVersions: [%s], operations: [CREATE], resources: [widgets]}]", a.widgets.Group, versions)
	return a.policy(rules, "object.spec.color != 'red'")
}

func (a app) tryRed(context.Context) error {
	return a.tryApply("v2", "red", "{color: red}", metav1.DryRunAll)
}

func (a app) watch(version string) {
	watch, err := a.Dynamic.Resource(a.widgets.GVR(version)).Watch(a.t.Context(), metav1.ListOptions{})
	a.Must(err)
	a.t.Cleanup(watch.Stop)
}

func TestMainPathAPolicyThatNamesADepartingVersion(t *testing.T) {
	a := newApp(t)
	a.install(serverSide, a.crd("v1 v2*"))
	a.Apply(a.noRed("v1"))
	a.awaitError("denied", a.tryRed)

	// Admission converts a request even to a version that is not served.
	unserved, release := a.crd("v1- v2*"), a.crd("v2*")
	expect(t, a.Plugin("check", "-f", a.file(unserved)), done)
	a.install(serverSide, unserved)
	a.awaitError("could not find", a.list("v1"))
	if a.tryRed(t.Context()) == nil {
		t.Fatal("check said Fine, and the policy no longer applies")
	}

	named := fmt.Sprintf("ValidatingAdmissionPolicy %q has a rule that names only v1", a.namespace)
	expect(t, a.Plugin("check", "-f", a.file(release)), failed, "Unsafe", named)
	expect(t, a.unchanged(func() harness.Result { return a.upgrade(release) }), failed, named, allowUnsafe)
	a.install(serverSide, release)
	a.Eventually(a.tryRed)
	if status := expect(t, a.Plugin("status"), done, named); strings.Contains(status.Stdout, "svm repair") {
		t.Errorf("repair edits no policy: %s", status)
	}
}

func TestAPolicyThatTheReleaseReplaces(t *testing.T) {
	a := newApp(t)
	before := a.begin(serverSide, a.crd("v1* v2"))
	a.Apply(a.noRed("v1"))
	a.awaitError("denied", a.tryRed)
	stale := a.WriteFile("release-*.yaml", []byte(a.asYAML(a.crd("v2*"))+a.noRed("v1")))
	expect(t, a.Plugin("upgrade", "-f", stale, "--prepare"), failed, "at "+stale+":", "names only v1")

	whole := a.WriteFile("release-*.yaml", []byte(a.asYAML(a.crd("v2*"))+a.noRed("v2")))
	expect(t, a.unchanged(func() harness.Result { return a.Plugin("upgrade", "-f", whole) }), failed, "until the release has replaced it", "--prepare")
	expect(t, a.follow(a.Plugin("check", "-f", whole)), done, "Prepared")
	a.awaitError("denied", a.tryRed)
	expect(t, a.Plugin("check", "-f", whole), done)
	a.Kubectl("apply", "--server-side", "--force-conflicts", "--field-manager=installer", "-f", whole)
	a.expectArrived(before, a.crd("v2*"), blueJSON)
	a.awaitError("denied", a.tryRed)
}

func TestManifestsBesideTheCRD(t *testing.T) {
	a := newApp(t)
	a.install(serverSide, a.crd("v1 v2*=size,color,note"))
	dir := a.write(t.TempDir(), "crd.yaml", a.asYAML(a.crd("v2*")))
	a.write(dir, "apps/widgets.yaml", a.manifest("v2", "good", blue)+"---\n"+a.manifest("v1", "old", blue)+"---\n"+a.manifest("v2", "noted", "{note: private}"))
	result := expect(t, a.Plugin("check", "-f", dir), failed, "Unsafe", "are in v1", "apps/widgets.yaml:6 ("+a.namespace+"/old)", "spec.note is not in the schema", "widgets.yaml:11")
	if strings.Contains(result.Stdout, "/good") || strings.Contains(result.Stdout, "private") {
		t.Errorf("a good manifest, or a value, is named: %s", result)
	}
	expect(t, a.unchanged(func() harness.Result { return a.Plugin("upgrade", "-f", dir) }), failed, "widgets.yaml:6", allowUnsafe)
}

func TestMainPathAKustomization(t *testing.T) {
	a := newApp(t)
	before := a.begin(serverSide, a.crd("v1*"))
	dir := a.write(t.TempDir(), "bases/crd.yaml", a.asYAML(a.crd("v2*")))
	a.write(dir, "patches/label.yaml", "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: "+a.widgets.Name()+", labels: {patched: 'yes'}}}")
	a.write(dir, "kustomization.yaml", "resources: [bases/crd.yaml]\npatches: [{path: patches/label.yaml}]")
	expect(t, a.Plugin("check", "-f", dir), badInput, "use -k "+dir)
	expect(t, a.Plugin("check", "-k", dir, "-f", dir), badInput, "without -f")
	expect(t, a.Plugin("upgrade", "-k", dir+"/bases"), badInput, "kustomization.yaml")
	expect(t, a.follow(expect(t, a.Plugin("check", "-k", dir), failed, "kubectl svm upgrade -k "+dir)), done)
	a.expectArrived(before, a.crd("v2*"), blueJSON)
	if labels := a.CRD(a.widgets.Name()).Labels; labels["patched"] != "yes" {
		t.Errorf("the patch was not applied: %v", labels)
	}
}

func TestANullThatGivesWayToADefault(t *testing.T) {
	a := newApp(t)
	live, release := a.crd("v1*"), a.crd("v1*")
	specOf(live, 0)["size"] = schema{Type: "integer", Nullable: true}
	specOf(release, 0)["size"] = schema{Type: "integer", Default: &apiextensionsv1.JSON{Raw: []byte("10")}}
	a.install(serverSide, live)
	a.apply("v1", "one", "{size: null}")
	expect(t, a.Plugin("check", "-f", a.file(release)), failed, "spec.size would be lost when the release is applied")
	a.install(serverSide, release)
	a.Eventually(func(context.Context) error {
		if size := a.Kubectl("get", a.widgets.Name(), "one", "-n", a.namespace, "-o=jsonpath={.spec.size}"); size != "10" {
			return errors.New("the null is still there")
		}
		return nil
	})
}

func TestAdmissionJudgesEveryCRDOfAPlanAtTheStart(t *testing.T) {
	a := newApp(t)
	live, release := a.crd("v1* v2"), a.crd("v2*")
	live.Annotations, release.Annotations = map[string]string{"bundle": "1"}, map[string]string{"bundle": "2"}
	before := a.begin(serverSide, live)
	rules := "resourceRules: [{apiGroups: [apiextensions.k8s.io], apiVersions: [v1], operations: [UPDATE], " +
		"resources: [customresourcedefinitions], resourceNames: [" + a.widgets.Name() + "]}]"
	a.Apply(a.policy(rules, "object.metadata.annotations.bundle == '2' && !has(object.spec.names.categories)"))
	a.awaitError("denied", func(ctx context.Context) error {
		_, err := a.Cluster.Kubectl(ctx, "label", "crd", a.widgets.Name(), "a=b", "--dry-run=server")
		return err
	})
	refused := release.DeepCopy()
	refused.Spec.Names.Categories = []string{"only-in-the-last-step"}
	expect(t, a.unchanged(func() harness.Result { return a.upgrade(refused) }), failed, "denied", "Nothing was changed")
	expect(t, a.upgrade(release), done)
	a.expectArrived(before, release, blueJSON)
}

func TestAnApplierThatGetsInAtTheTrim(t *testing.T) {
	a := newApp(t)
	before, release := a.begin(serverSide, a.crd("v1*")), a.crd("v2*")
	a.adopt("v1", before[a.namespace+"/one"])
	a.record("v1")
	tryInstall := func() error {
		_, err := a.Extensions.ApiextensionsV1().CustomResourceDefinitions().Patch(t.Context(), a.widgets.Name(), types.ApplyPatchType,
			[]byte(a.asYAML(release)), metav1.PatchOptions{FieldManager: "installer", Force: new(true)})
		return err
	}
	if err := tryInstall(); !apierrors.IsInvalid(err) {
		t.Fatalf("the release is not held back: %v", err)
	}
	config := a.through(func(r *http.Request) harness.Fault {
		if !writeOf(a.widgets.Name() + "/status")(r) {
			return nil
		}
		return func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
			forward.ServeHTTP(w, r)
			if tryInstall() != nil {
				return
			}
			child, err := a.Kube.CoreV1().ConfigMaps(a.namespace).Get(r.Context(), "child", metav1.GetOptions{})
			if err != nil || child.OwnerReferences[0].APIVersion != a.widgets.APIVersion("v2") {
				t.Errorf("the release got in before the references had moved: %v, %v", child.OwnerReferences, err)
			}
		}
	})
	expect(t, a.PluginAs(config, "upgrade", "-f", a.file(release), settle), done, "Upgraded")
	a.expectArrived(before, release, blueJSON)
}

func TestAnApplierThatGetsInDuringALook(t *testing.T) {
	a := newApp(t)
	before, release := a.begin(serverSide, a.crd("v1*")), a.crd("v2*")
	var trimmed atomic.Bool
	held := a.holdAt(func(r *http.Request) bool {
		trimmed.CompareAndSwap(false, writeOf(a.widgets.Name()+"/status")(r))
		return trimmed.Load() && strings.HasSuffix(r.URL.Path, "/v1/widgets")
	}, "upgrade", "-f", a.file(release), settle)
	a.install(serverSide+" --force-conflicts", release)
	a.awaitError("could not find", a.list("v1"))
	expect(t, held.finish(), done, "Upgraded")
	a.expectArrived(before, release, blueJSON)
}

func TestMainPathAPreparationLeavesTheOldOperatorWorking(t *testing.T) {
	t.Parallel()
	for name, renames := range map[string]bool{"no conversion": false, "a webhook": true} {
		t.Run(name, func(t *testing.T) {
			a := newApp(t)
			live, release, spec := a.crd("v1*=size,color,note"), a.crd("v2*"), blueJSON
			if renames {
				live, release, spec = a.crd("v1*=size,color,note v2=size,shade", a.renaming()), a.crd("v2*=size,shade"), shadeJSON
			}
			before := a.begin(serverSide, live)
			a.watch("v1")
			if !renames { // A watch of the preferred version is taken for the garbage collector's.
				a.keepCalling("v1")
			}
			expect(t, a.unchanged(func() harness.Result { return a.upgrade(release) }), failed, "would get 404", "--prepare")
			expect(t, a.follow(a.Plugin("check", "-f", a.file(release))), done, "Prepared 1 CRD", "Install the release now")
			a.ExpectStored(a.widgets.Prefix(), map[string]int{a.widgets.APIVersion("v2"): 2})

			a.apply("v1", "one", "{size: 2, color: red}")
			a.apply("v1", "one", blue)
			a.Must(a.tryPatch("v1", "one", `{"status":{"ready":true}}`, "status"))
			a.expectGuarded(a.tryPatch("v1", "two", `{"spec":{"note":"only v1 has this"}}`))
			a.apply("v2", "one", spec)
			a.install(serverSide, release)
			expect(t, a.upgrade(release), done)
			a.expectArrived(before, release, spec)
		})
	}
}

// keepCalling is a client that reads through a version until the test ends.
func (a app) keepCalling(version string) {
	go func() {
		_ = harness.Poll(a.t.Context(), harness.Timeout, func(ctx context.Context) error {
			_, err := a.Dynamic.Resource(a.widgets.GVR(version)).Namespace(a.namespace).Get(ctx, "absent", metav1.GetOptions{})
			return err
		})
	}()
}

func TestObjectsThatAdmissionRefuses(t *testing.T) {
	t.Parallel()
	const throughStatus = "--subresource=status"
	for name, c := range map[string]struct {
		writtenIn string
		flags     []string
	}{
		"only their version must change": {"v2", []string{throughStatus}},
		"their managedFields too":        {"v1", []string{throughStatus, "--managed-fields=Keep"}},
	} {
		t.Run(name, func(t *testing.T) {
			a := newApp(t)
			a.begin(serverSide, a.crd("v1* v2"))
			a.apply("v1", "three", blue)
			a.apply(c.writtenIn, "z-read-only", blue) // No sample of the first few has it.
			a.Freeze(a.widgets.GVR("v1"), a.namespace, "z-read-only")
			release := a.crd("v2*")
			for _, flags := range [][]string{{"--dry-run"}, {allowLoss, allowUnsafe}} {
				expect(t, a.unchanged(func() harness.Result { return a.upgrade(release, flags...) }), failed,
					harness.FrozenMessage, a.namespace+"/z-read-only", "set "+strings.Join(c.flags, " "))
			}
			expect(t, a.upgrade(release, c.flags...), done)
			a.ExpectStored(a.widgets.Prefix(), map[string]int{a.widgets.APIVersion("v2"): 4})
			a.apply("v2", "one", "{size: 2}")
		})
	}
}

func TestAnObjectThatAdmissionRefusesEveryWay(t *testing.T) {
	a := newApp(t)
	before, release := a.begin(serverSide, a.crd("v1*")), a.crd("v2*")
	rules := "resourceRules: [{apiGroups: [" + a.widgets.Group + "], apiVersions: ['*'], operations: [UPDATE], resources: ['*/*']}]"
	a.Apply(a.policy(rules, "object.metadata.name != 'two'"))
	a.AwaitRefusal(a.widgets.GVR("v1"), a.namespace, "two", "denied")
	result := expect(t, a.unchanged(func() harness.Result { return a.upgrade(release, "--dry-run") }), failed, "Exempt these objects")
	if strings.Contains(result.Stderr, "regardless") {
		t.Errorf("no flag can help: %s", result)
	}
	a.Apply(a.policy(rules, "true"))
	a.Eventually(func(context.Context) error { return a.tryPatch("v1", "two", "{}") })
	expect(t, a.upgrade(release), done)
	a.expectArrived(before, release, blueJSON)
}

func TestAMigrationThatTheNewSchemaWouldRefuseDoesNotStart(t *testing.T) {
	a := newApp(t)
	a.begin(serverSide, a.crd("v1*"))
	release := requiring("group", a.crd("v2*=size,color,group"))
	// With a new default, the write changes spec, and the server no longer tolerates what is wrong with it.
	specOf(release, 0)["mode"] = schema{Type: "string", Default: &apiextensionsv1.JSON{Raw: []byte(`"auto"`)}}
	expect(t, a.unchanged(func() harness.Result { return a.upgrade(release, allowLoss, allowUnsafe) }), failed, "v2 requires spec.group", "kubectl patch crd")
}

func TestStatusNamesAWrongCABundle(t *testing.T) {
	a := newApp(t)
	a.begin(serverSide, a.crd("v1*"))
	hook := a.StartConversionWebhook(nil)
	wrong := a.crd("v1 v2*", hook)
	other := httptest.NewTLSServer(nil)
	other.Close()
	wrong.Spec.Conversion.Webhook.ClientConfig.CABundle = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: other.Certificate().Raw})
	a.install(serverSide, wrong)
	a.awaitError("x509", a.list("v2"))
	if status := expect(t, a.Plugin("status"), done, "caBundle"); strings.Contains(status.Stdout, "svm migrate") || strings.Contains(status.Stdout, "svm repair") {
		t.Errorf("the advice cannot work: %s", status)
	}
	expect(t, a.Plugin("check", "-f", a.file(a.crd("v2*"))), failed, "caBundle")
	a.install(serverSide, a.crd("v1 v2*", hook))
	a.Eventually(a.list("v2"))
	expect(t, a.Plugin("status"), done, "migrate --stale")
}

func TestCheckListsEachResourceOnce(t *testing.T) {
	a := newApp(t)
	a.begin(serverSide, a.crd("v1* v2"))
	var mu sync.Mutex
	lists := map[string]int{}
	counting := a.through(func(r *http.Request) harness.Fault {
		// The pool of API servers reads the Leases of one namespace for itself.
		if r.URL.Query().Has("limit") && !strings.Contains(r.URL.Path, "/namespaces/") {
			mu.Lock()
			defer mu.Unlock()
			lists[strings.Split(r.URL.Path, "/")[2]+" "+path.Base(r.URL.Path)]++
		}
		return nil
	})
	expect(t, a.PluginAs(counting, "check", "-f", a.file(a.crd("v2*"))), failed, "blocked until upgraded")
	if lists[a.widgets.Group+" widgets"] != 1 || slices.Max(slices.Collect(maps.Values(lists))) > 1 {
		t.Errorf("the lists were %v", lists)
	}
}
