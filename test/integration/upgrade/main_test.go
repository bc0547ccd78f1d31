// Package upgrade tests kubectl svm upgrade and repair against a real API server, Helm and garbage collector.
package upgrade

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/svm-controller/svm-controller/test/harness"
)

const (
	done, failed, badInput, unknown = 0, 1, 2, 3
	killed                          = -1

	// settle is safe here, since no write is in flight when a CRD changes.
	settle      = "--settle-period=0s"
	allowLoss   = "--allow-field-loss"
	allowUnsafe = "--allow-unsafe"
	serverSide  = "--server-side --field-manager=installer"
)

var (
	shared = &harness.Pool{Options: harness.Options{NoAudit: true}, TestsPerCluster: 6}
	expect = harness.Expect
)

func TestMain(m *testing.M) { os.Exit(shared.Run(m)) }

type (
	definition = apiextensionsv1.CustomResourceDefinition
	schema     = apiextensionsv1.JSONSchemaProps
)

// change is the documented output of upgrade and repair.
type change struct {
	Result, Backup string
	CRDs           []struct{ Plan []struct{ Action string } }
}

// app is one test's CRD and namespace.
type app struct {
	*harness.T
	widgets   harness.Widgets
	t         *testing.T
	namespace string
	// view hides the other tests' CRDs from the plugin.
	view *rest.Config
}

func newApp(t *testing.T) app {
	t.Parallel()
	return appIn(t, shared.For(t))
}

func appIn(t *testing.T, h *harness.T) app {
	a := app{T: h, t: t, namespace: harness.UniqueName("app")}
	a.widgets.Group = a.namespace + ".example.com"
	a.EnsureNamespace(a.namespace)
	a.view = a.StartView(a.widgets)
	return a
}

func (a app) Plugin(args ...string) harness.Result {
	a.t.Helper()
	return a.PluginAs(a.view, args...)
}

func (a app) killedAt(write int64, args ...string) harness.Result {
	result, err := a.PluginKilledVia(a.t.Context(), a.view, write, args...)
	a.Must(err)
	return result
}

// keep asks for copies of the originals.
func (a app) keep() string { return "--backup-dir=" + a.t.TempDir() }

// crd takes words such as "v1- v2*=size,shade". * marks the storage version, - one that is not served,
// and = the fields of spec, which are otherwise size and color.
func (a app) crd(versions string, webhook ...*harness.ConversionWebhook) *definition {
	crd := a.widgets.CRD("")
	template := crd.Spec.Versions[0]
	crd.Spec.Versions = nil
	for word := range strings.FieldsSeq(versions) {
		name, fields, custom := strings.Cut(word, "=")
		v := template.DeepCopy()
		v.Name, v.Storage, v.Served = strings.TrimRight(name, "*-"), strings.Contains(name, "*"), !strings.Contains(name, "-")
		if spec := v.Schema.OpenAPIV3Schema.Properties["spec"].Properties; custom {
			clear(spec)
			for field := range strings.SplitSeq(fields, ",") {
				spec[field] = schema{Type: map[bool]string{true: "integer", false: "string"}[field == "size"]}
			}
		}
		crd.Spec.Versions = append(crd.Spec.Versions, *v)
	}
	for _, hook := range webhook {
		crd.Spec.Conversion = hook.Conversion.DeepCopy()
	}
	return crd
}

func specOf(crd *definition, version int) map[string]schema {
	return crd.Spec.Versions[version].Schema.OpenAPIV3Schema.Properties["spec"].Properties
}

// asYAML leaves out what a hand-written file would.
func (a app) asYAML(crd *definition) string {
	text, err := yaml.Marshal(crd)
	a.Must(err)
	manifest, _, _ := strings.Cut(string(text), "\nstatus:")
	return manifest + "\n"
}

func (a app) file(crd *definition) string { return a.WriteFile("crd-*.yaml", []byte(a.asYAML(crd))) }

// install applies a CRD with kubectl and these flags, and waits until the server has taken it up.
func (a app) install(flags string, crd *definition) {
	a.t.Helper()
	a.Kubectl(append(strings.Fields("apply "+flags), "-f", a.file(crd))...)
	for _, v := range crd.Spec.Versions {
		if v.Served {
			a.Must(a.WaitServed(a.t.Context(), a.widgets.GVR(v.Name)))
		}
	}
}

func (a app) manifest(version, name, spec string) string {
	return fmt.Sprintf("apiVersion: %s\nkind: Widget\nmetadata: {name: %s, namespace: %s}\nspec: %s\n", a.widgets.APIVersion(version), name, a.namespace, spec)
}

func (a app) tryApply(version, name, spec string, dryRun ...string) error {
	object := &unstructured.Unstructured{}
	a.Must(yaml.Unmarshal([]byte(a.manifest(version, name, spec)), object))
	_, err := a.Dynamic.Resource(a.widgets.GVR(version)).Namespace(a.namespace).Apply(a.t.Context(), name, object, metav1.ApplyOptions{FieldManager: "gitops", DryRun: dryRun})
	return err
}

func (a app) apply(version, name, spec string) {
	a.t.Helper()
	a.Must(a.tryApply(version, name, spec))
}

const blue = "{size: 1, color: blue}"

// begin installs a CRD, and applies the Widgets one and two in its first version.
func (a app) begin(flags string, crd *definition) harness.Snapshot {
	a.t.Helper()
	a.install(flags, crd)
	version := crd.Spec.Versions[0].Name
	a.apply(version, "one", blue)
	a.apply(version, "two", blue)
	return a.Snapshot(a.widgets.GVR(version))
}

func (a app) upgrade(crd *definition, flags ...string) harness.Result {
	return a.Plugin(append([]string{"upgrade", "-f", a.file(crd), settle}, flags...)...)
}

func (a app) repair(flags ...string) harness.Result {
	return a.Plugin(append([]string{"repair", a.widgets.Name(), settle}, flags...)...)
}

// expectArrived checks etcd, the CRD and each object. spec is what those must hold, as JSON.
func (a app) expectArrived(before harness.Snapshot, release *definition, spec string) {
	a.t.Helper()
	version := release.Spec.Versions[slices.IndexFunc(release.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Storage })].Name
	a.ExpectStored(a.widgets.Prefix(), map[string]int{a.widgets.APIVersion(version): len(before)})
	live := a.CRD(a.widgets.Name())
	if diff := cmp.Diff(release.Spec.Versions, live.Spec.Versions); diff != "" || !slices.Equal(live.Status.StoredVersions, []string{version}) {
		a.t.Fatalf("the CRD stores %v, and differs from the release: %s", live.Status.StoredVersions, diff)
	}
	a.expectNotOurs(live)
	for key, object := range a.Snapshot(a.widgets.GVR(version)) {
		a.expectNotOurs(object)
		if got := asJSON(a, object.Object["spec"]); object.GetUID() != before[key].GetUID() || got != spec {
			a.t.Fatalf("%s has the uid %s and %s, want %s and %s", key, object.GetUID(), got, before[key].GetUID(), spec)
		}
		a.apply(version, object.GetName(), spec)
	}
}

const blueJSON = `{"color":"blue","size":1}`

func asJSON[Value any](a app, value Value) string {
	text, err := yaml.Marshal(value)
	a.Must(err)
	text, err = yaml.YAMLToJSON(text)
	a.Must(err)
	return string(text)
}

func (a app) expectNotOurs(object metav1.Object) {
	a.t.Helper()
	for _, entry := range object.GetManagedFields() {
		if strings.HasPrefix(entry.Manager, "svm-controller") {
			a.t.Fatalf("%s still owns %s of %s", entry.Manager, entry.FieldsV1, object.GetName())
		}
	}
}

// unchanged runs a command that must write nothing.
func (a app) unchanged(run func() harness.Result) harness.Result {
	a.t.Helper()
	stored := func() []harness.StoredObject {
		return append(a.Stored(a.widgets.Prefix()), a.Stored("/registry/apiextensions.k8s.io/customresourcedefinitions/"+a.widgets.Name())...)
	}
	before, result := stored(), run()
	if diff := cmp.Diff(before, stored()); diff != "" {
		a.t.Fatalf("etcd was written: %s\n%s", diff, result)
	}
	return result
}

// expectSaved looks for a text in the originals of a run with -o json.
func (a app) expectSaved(result harness.Result, texts ...string) {
	a.t.Helper()
	var all string
	a.Must(filepath.WalkDir(harness.Decode[change](a.t, result).Backup, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		if info, err := entry.Info(); err != nil || info.Mode() != 0o600 {
			return fmt.Errorf("%s: %v, %w", path, info, err)
		}
		text, err := os.ReadFile(path)
		all += string(text)
		return err
	}))
	for _, text := range texts {
		if !strings.Contains(all, text) {
			a.t.Fatalf("the originals lack %s", text)
		}
	}
}

// renaming starts a webhook for which v1's color is shade in every other version.
func (a app) renaming() *harness.ConversionWebhook {
	return a.StartConversionWebhook(func(object *unstructured.Unstructured, toAPIVersion string) error {
		spec, _ := object.Object["spec"].(map[string]any)
		from, to := "color", "shade"
		if strings.HasSuffix(toAPIVersion, "/v1") {
			from, to = to, from
		}
		if value, found := spec[from]; found {
			spec[to] = value
			delete(spec, from)
		}
		return nil
	})
}

const shadeJSON = `{"shade":"blue","size":1}`

// awaitError waits until something fails in these words. A try that succeeds must change nothing:
// the server goes on with a CRD's old definition for a moment, and a write then can remove the cause.
func (a app) awaitError(words string, try func(context.Context) error) {
	a.t.Helper()
	a.Eventually(func(ctx context.Context) error {
		if err := try(ctx); err == nil || !strings.Contains(err.Error(), words) {
			return fmt.Errorf("want an error with %q, got %w", words, err)
		}
		return nil
	})
}

func (a app) list(version string) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := a.Cluster.Snapshot(ctx, a.widgets.GVR(version))
		return err
	}
}

// adopt creates a ConfigMap whose owner is a Widget.
func (a app) adopt(version string, owner *unstructured.Unstructured) {
	a.Kubectl("apply", "--server-side", "--field-manager=operator", "-f", a.WriteFile("child-*.yaml", fmt.Appendf(nil,
		"apiVersion: v1\nkind: ConfigMap\nmetadata: {name: child, namespace: %s, ownerReferences: [{apiVersion: %s, kind: Widget, name: %s, uid: %s}]}",
		a.namespace, a.widgets.APIVersion(version), owner.GetName(), owner.GetUID())))
}

func (a app) expectChildNames(version string) {
	a.t.Helper()
	child, err := a.Kube.CoreV1().ConfigMaps(a.namespace).Get(a.t.Context(), "child", metav1.GetOptions{})
	a.Must(err)
	if a.expectNotOurs(child); child.OwnerReferences[0].APIVersion != a.widgets.APIVersion(version) {
		a.t.Fatalf("the child's owner is %v", child.OwnerReferences)
	}
}
