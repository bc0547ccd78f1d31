package plugin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

// specFields returns the fields of spec in the i-th version of a Widget.
func specFields(crd *apiextensionsv1.CustomResourceDefinition, i int) map[string]apiextensionsv1.JSONSchemaProps {
	return crd.Spec.Versions[i].Schema.OpenAPIV3Schema.Properties["spec"].Properties
}

func noColorInV2(crd *apiextensionsv1.CustomResourceDefinition) { delete(specFields(crd, 1), "color") }

// followRecipe runs the n-th shell example of the page on pruning, and returns what it prints.
func followRecipe(t *testing.T, h *harness.T, n int, dir string, names ...string) string {
	t.Helper()
	path, err := harness.RepoPath("docs/fix/value.md")
	h.Must(err)
	page, err := os.ReadFile(path)
	h.Must(err)
	kubectl, err := harness.KubernetesBinary(t.Context(), "kubectl")
	h.Must(err)
	recipe := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(page), -1)[n][1]
	cmd := exec.Command("sh", "-ec", strings.NewReplacer(names...).Replace(recipe))
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "KUBECONFIG="+h.Kubeconfig, "KUBECACHEDIR="+t.TempDir(),
		"PATH="+filepath.Dir(kubectl)+":"+filepath.Dir(harness.Tool(t, "jq", "jq"))+":"+os.Getenv("PATH"))
	return strings.TrimSpace(expect(t, h.Wait(h.Adopt(h.StartProcess("recipe", cmd))), 0).Stdout)
}

// expectColors counts the objects whose bytes in etcd still have the field.
func expectColors(t *testing.T, h *harness.T, w harness.Widgets, want int) {
	t.Helper()
	got := 0
	for _, object := range h.Stored(w.Prefix()) {
		stored, err := h.Etcd.Get(t.Context(), object.Key)
		h.Must(err)
		got += strings.Count(string(stored.Kvs[0].Value), `"color":"blue"`)
	}
	if got != want {
		t.Errorf("%d stored objects have a color, want %d", got, want)
	}
}

func TestMainPathDroppedFieldsAreSavedFirst(t *testing.T) {
	t.Parallel()
	h, dir := shared.For(t), t.TempDir()
	w := staleWidgets(h, harness.Widgets{Edit: noColorInV2}, 3)

	expect(t, h.Plugin("migrate", w.Name(), noSettling, "--pruning=Refuse", "-o", "json"), 1, "WouldPrune", "spec.color")
	expect(t, h.Plugin("migrate", w.Name(), noSettling), 1, "spec.color", allowPruning)
	expectStoredVersions(t, h, w, "v1", "v2")
	expect(t, h.Plugin("migrate", w.Name(), noSettling, allowPruning, "--backup-dir", filepath.Join(h.Kubeconfig, "in-a-file"), "-o", "json"), 1, "BackupFailed", "not a directory")
	expectColors(t, h, w, 3)

	result := expect(t, h.Plugin("migrate", w.Name(), noSettling, allowPruning, "--backup-dir", filepath.Join(dir, "originals")), 0, "drops spec.color", dir)
	if strings.Contains(result.String(), "blue") {
		t.Errorf("a value is printed: %s", result)
	}
	h.ExpectStored(w.Prefix(), map[string]int{w.APIVersion("v2"): 3})
	for i := range 3 {
		if got := followRecipe(t, h, 0, dir, "widgets.example.com", w.Name(), "blue", harness.WidgetName(i)); got != "blue" {
			t.Errorf("the recipe gives %q", got)
		}
	}
	h.Must(filepath.Walk(filepath.Join(dir, "originals"), func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().Perm()&0o077 != 0 {
			return fmt.Errorf("%s has the mode %s", path, info.Mode())
		}
		return err
	}))
}

func TestADefaultRunNamesItsBackupFolder(t *testing.T) {
	t.Parallel()
	h := shared.For(t)
	w := staleWidgets(h, harness.Widgets{Edit: noColorInV2}, 2)
	result := expect(t, h.Plugin("migrate", w.Name(), noSettling, allowPruning, "-o", "json"), 0, "spec.color", "2 objects lost values to pruning")
	got := harness.Decode[struct{ Migrations []struct{ Backup string } }](t, result).Migrations[0].Backup
	if saved, _ := filepath.Glob(filepath.Join(got, w.Name(), "default", "*", "*.json")); len(saved) != 2 || !strings.HasPrefix(got, h.Dir) {
		t.Errorf("%q holds %v", got, saved)
	}
}

func TestTheControllerSavesToSecretsThatOutliveTheMigration(t *testing.T) {
	t.Parallel()
	h := shared.For(t)
	w := h.InstallWidgets(harness.Widgets{Edit: noColorInV2})
	h.SeedWidgets(w, "default", 20)
	large, long := w.Object("v1", "default", "large"), strings.Repeat("ö", 600_000)
	large.Object["spec"] = map[string]any{"color": long}
	_, err := h.Dynamic.Resource(w.GVR("v1")).Namespace("default").Create(t.Context(), large, metav1.CreateOptions{})
	h.Must(err)
	h.SetStorageVersion(w, "v2")

	spec := harness.SpecFor(w.GVR(""))
	if refused := h.WaitPhase(h.Submit(spec), svmv1.PhaseFailed); refused.Status.Counts.Failed != 21 {
		t.Errorf("status %+v", refused.Status)
	}
	spec.Pruning = svmv1.PruningAllow
	m := h.Migrate(spec)
	h.ExpectStored(w.Prefix(), map[string]int{w.APIVersion("v2"): 21})
	if m.Status.Counts.Pruned != 21 || !strings.Contains(m.Status.Backup, string(m.UID)) {
		t.Errorf("status %+v", m.Status)
	}
	for name, want := range map[string]string{harness.WidgetName(19): "blue", "large": long} {
		if got := followRecipe(t, h, 1, h.Dir, "upgrade", m.Name, "blue", name); got != want {
			t.Errorf("the recipe gives %d bytes for %s: %.40q", len(got), name, got)
		}
	}
	saved, err := h.Kube.CoreV1().Secrets("svm-backups").List(t.Context(), metav1.ListOptions{LabelSelector: "svm.dev/backup=" + string(m.UID)})
	h.Must(err)
	for _, secret := range saved.Items {
		if len(secret.OwnerReferences) > 0 || len(secret.Data["objects"]) > 512<<10 {
			t.Errorf("%s has %d bytes, and the owners %v", secret.Name, len(secret.Data["objects"]), secret.OwnerReferences)
		}
	}
}

// hideColor edits a CRD, and waits until a read through a version no longer shows a color.
func hideColor(h *harness.T, w harness.Widgets, version string, edit func(*apiextensionsv1.CustomResourceDefinition)) {
	h.UpdateCRD(w.Name(), edit)
	h.Eventually(func(ctx context.Context) error {
		object, err := h.Dynamic.Resource(w.GVR(version)).Namespace("default").Get(ctx, harness.WidgetName(0), metav1.GetOptions{})
		if err == nil && strings.Contains(fmt.Sprint(object.Object["spec"]), "blue") {
			return errors.New("the color still shows")
		}
		return nil
	})
}

func TestAnUnservedStorageVersionIsNotWrittenThroughAPoorerOne(t *testing.T) {
	t.Parallel()
	h := shared.For(t)
	w := h.InstallWidgets(harness.Widgets{Edit: noColorInV2})
	h.SeedWidgets(w, "default", 2)
	hideColor(h, w, "v1", func(crd *apiextensionsv1.CustomResourceDefinition) { crd.Spec.Versions[0].Served = false })

	expect(t, h.Plugin("migrate", w.Name(), noSettling, "--dry-run"), 1, "Serve v1")
	expect(t, h.Plugin("migrate", w.Name(), noSettling), 1, "Serve v1")
	expectColors(t, h, w, 2)

	h.UpdateCRD(w.Name(), func(crd *apiextensionsv1.CustomResourceDefinition) { crd.Spec.Versions[0].Served = true })
	h.Must(h.WaitServed(t.Context(), w.GVR("v1")))
	expect(t, h.Plugin("migrate", w.Name(), noSettling), 0)
	expectColors(t, h, w, 2)
}

func TestAFieldThatOnlyEtcdShows(t *testing.T) {
	t.Parallel()
	h, dir := shared.For(t), t.TempDir()
	w := staleWidgets(h, harness.Widgets{Edit: noColorInV2}, 2)
	hideColor(h, w, "v1", func(crd *apiextensionsv1.CustomResourceDefinition) { delete(specFields(crd, 0), "color") })

	expect(t, h.Plugin("migrate", w.Name(), noSettling, "--dry-run"), 0, " unknown ", "--etcd-servers")
	expect(t, h.Plugin("migrate", w.Name(), noSettling, "--dry-run", "--etcd-servers", h.EtcdURL), 0, "drops spec.color")
	expectColors(t, h, w, 2)
	expect(t, h.Plugin("migrate", w.Name(), noSettling, "--etcd-servers", h.EtcdURL, "--backup-dir", filepath.Join(dir, "originals")), 0, "drops spec.color")
	if got := followRecipe(t, h, 0, dir, "widgets.example.com", w.Name(), "blue", harness.WidgetName(1)); got != "blue" {
		t.Errorf("the recipe gives %q", got)
	}
}
