package controller_test

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

func TestMainPathKeyRotation(t *testing.T) {
	t.Parallel()
	h := harness.New(t, harness.Options{Encryption: harness.EncryptSecrets("k1")})
	h.Install()
	h.SeedSecrets("team-a", 60, 1024)
	h.SeedSecrets("team-b", 40, 1024)
	h.RotateKeys(harness.EncryptSecrets("k2", "k1"))
	before := h.Snapshot(harness.Secrets)
	controller := h.StartController(noSettling)

	h.Migrate(harness.SpecFor(harness.Secrets, "team-b"))
	h.ExpectStored(harness.SecretsPrefix, map[string]int{"k1": 60, "k2": 40})

	first := h.Migrate(harness.SpecFor(harness.Secrets))
	h.ExpectStored(harness.SecretsPrefix, map[string]int{"k2": 100})
	if want := (svmv1.Counts{Total: 100, Rewritten: 60, Current: 40}); first.Status.Counts != want {
		t.Errorf("counts are %+v, want %+v", first.Status.Counts, want)
	}
	if diff := before.Diff(h.Snapshot(harness.Secrets)); diff != "" {
		t.Errorf("more than resourceVersions changed:\n%s", diff)
	}

	stored := h.Stored(harness.SecretsPrefix)
	second := h.Migrate(harness.SpecFor(harness.Secrets))
	if second.Status.Counts.Current != 100 || !slices.Equal(stored, h.Stored(harness.SecretsPrefix)) {
		t.Errorf("a second run wrote to etcd; its counts are %+v", second.Status.Counts)
	}

	h.Must(controller.Stop())
	expectOnlyPatches(t, h, "", "secrets")
}

// expectOnlyPatches checks in the audit log that the controller created and deleted none of a resource's objects.
func expectOnlyPatches(t *testing.T, h *harness.T, group, resource string) {
	t.Helper()
	patches := 0
	for _, entry := range h.Audit(harness.ControllerUser) {
		if entry.ObjectRef.APIGroup != group || entry.ObjectRef.Resource != resource {
			continue
		}
		if entry.Verb == "patch" {
			patches++
		}
		if !slices.Contains([]string{"get", "list", "patch"}, entry.Verb) || entry.ResponseStatus.Code == 201 {
			t.Errorf("the controller sent %s %s and got %d", entry.Verb, entry.RequestURI, entry.ResponseStatus.Code)
		}
	}
	if patches == 0 {
		t.Error("the audit log has none of the controller's writes")
	}
}

func TestMainPathCRDUpgradeThroughWebhook(t *testing.T) {
	t.Parallel()
	h := served.For(t)
	webhook := h.StartConversionWebhook(nil)
	w := h.InstallWidgets(harness.Widgets{Conversion: webhook.Conversion})
	h.SeedWidgets(w, "default", 30)
	h.SetStorageVersion(w, "v2")
	before := h.Snapshot(w.GVR("v2"))
	for _, object := range before { // Only the version that the owners name is to change.
		entries := object.GetManagedFields()
		entries[0].APIVersion = w.APIVersion("v2")
		object.SetManagedFields(entries)
	}

	m := h.Migrate(specOf(w))
	expectMigrated(h, w, 30)
	if got := h.CRD(w.Name()).Status.StoredVersions; !slices.Equal(got, []string{"v2"}) {
		t.Errorf("storedVersions is %v, want [v2]", got)
	}
	webhookCalls := webhook.Converted.Load()
	if diff := before.Diff(h.Snapshot(w.GVR("v2"))); diff != "" || webhookCalls == 0 {
		t.Errorf("the webhook converted %d objects, and these changed:\n%s", webhookCalls, diff)
	}

	table := h.Kubectl("get", "svm", m.Name)
	if !regexp.MustCompile(`NAME +RESOURCE +PHASE +PROGRESS +FAILED +AGE +BLOCKED-BY\n\S+ +widgets +Succeeded +30/30 +0 +\d`).MatchString(table) {
		t.Errorf("kubectl get svm printed:\n%s", table)
	}
	expectEvent(h, m.Name, "Normal", svmv1.ReasonMigrated)
}

func expectEvent(h *harness.T, name, eventType, reason string) {
	selector := fmt.Sprintf("involvedObject.name=%s,type=%s,reason=%s", name, eventType, reason)
	h.Eventually(func(ctx context.Context) error {
		events, err := h.Kube.CoreV1().Events("").List(ctx, metav1.ListOptions{FieldSelector: selector})
		if err == nil && len(events.Items) == 0 {
			return fmt.Errorf("no Event with %s", selector)
		}
		return err
	})
}

func TestMainPathChurn(t *testing.T) {
	t.Parallel()
	h := served.For(t)
	const n = harness.SlowObjects
	w := staleWidgets(h, n)
	name := h.Submit(slowly(w))
	h.WaitFor(name, underWay)

	// The churn works from the last object down, and the migration is let loose when it is half done.
	widgets := h.Dynamic.Resource(w.GVR("v2")).Namespace("default")
	want := h.Snapshot(w.GVR("v2"))
	keep := func(object *unstructured.Unstructured, err error) {
		h.Must(err)
		want["default/"+object.GetName()] = object
	}
	for i := n - 1; i >= 0; i-- {
		if i == n/2 {
			h.SetMaxQPS(name, 100)
		}
		widget := harness.WidgetName(i)
		switch i % 5 {
		case 0:
			keep(widgets.Patch(t.Context(), widget, types.MergePatchType, []byte(`{"spec":{"color":"edited"}}`), metav1.PatchOptions{}))
		case 1:
			h.Must(widgets.Delete(t.Context(), widget, metav1.DeleteOptions{}))
			delete(want, "default/"+widget)
		case 2:
			h.Must(widgets.Delete(t.Context(), widget, metav1.DeleteOptions{}))
			keep(widgets.Create(t.Context(), w.Object("v2", "default", widget), metav1.CreateOptions{}))
		case 3:
			keep(widgets.Create(t.Context(), w.Object("v2", "default", widget+"-new"), metav1.CreateOptions{}))
		}
	}

	counts := h.WaitPhase(name, svmv1.PhaseSucceeded).Status.Counts
	expectMigrated(h, w, len(want))
	if counts.Total != n || counts.Deleted == 0 || counts.Superseded == 0 {
		t.Errorf("counts are %+v, want a total of %d with deleted and superseded objects", counts, n)
	}
	got := h.Snapshot(w.GVR("v2"))
	for _, snapshot := range []harness.Snapshot{want, got} {
		for _, object := range snapshot {
			object.SetManagedFields(nil) // relabelled to v2, as they should be
		}
	}
	if diff := want.Diff(got); diff != "" {
		t.Errorf("the objects are not as their users left them:\n%s", diff)
	}
	expectOnlyPatches(t, h, w.Group, "widgets")
}

func TestManyMigrationsAtOnce(t *testing.T) {
	h := exclusive(t)
	const resources, each, objects = 8, 4, 20
	names := map[string][]string{}
	var all []harness.Widgets
	for range resources {
		w := h.InstallWidgets(harness.Widgets{})
		h.SeedWidgets(w, "default", objects)
		all = append(all, w)
	}
	h.Must(harness.Parallel(t.Context(), resources, resources, func(ctx context.Context, i int) error {
		return h.Cluster.SetStorageVersion(ctx, all[i], "v2")
	}))
	h.StartController(noSettling, "--concurrent-migration-syncs=3")
	for range each {
		for _, w := range all {
			names[w.Group] = append(names[w.Group], h.Submit(specOf(w)))
		}
	}
	for _, w := range all {
		// Runs that overlapped would share the work, and supersede each other's writes.
		var rewritten []int64
		for _, name := range names[w.Group] {
			counts := h.WaitPhase(name, svmv1.PhaseSucceeded).Status.Counts
			if counts.Rewritten+counts.Current != objects {
				t.Errorf("%s has the counts %+v", name, counts)
			}
			rewritten = append(rewritten, counts.Rewritten)
		}
		if slices.Sort(rewritten); !slices.Equal(rewritten, []int64{0, 0, 0, objects}) {
			t.Errorf("the migrations of %s rewrote %v objects, want one to do them all", w.Name(), rewritten)
		}
		expectMigrated(h, w, objects)
	}
}

func TestNarrowRole(t *testing.T) {
	h := exclusive(t)
	apply := func(path string) {
		dir, err := harness.RepoPath(path)
		h.Must(err)
		_, err = h.Cluster.Kubectl(context.WithoutCancel(t.Context()), "apply", "-k", dir)
		h.Must(err)
	}
	apply("deploy/rbac/narrow")
	t.Cleanup(func() { apply("deploy/rbac") })
	h.Eventually(func(ctx context.Context) error {
		if answer, _ := h.Cluster.Kubectl(ctx, "auth", "can-i", "create", "secrets", "--as", harness.ControllerUser); strings.Contains(answer, "yes") {
			return fmt.Errorf("%s may still create Secrets", harness.ControllerUser)
		}
		return nil
	})
	const n = harness.SlowObjects
	namespace := harness.UniqueName("narrow")
	h.SeedSecrets(namespace, n, 16)
	h.StartController(noSettling)

	// Without `create`, a write to a deleted object can be answered with 403.
	spec := harness.SpecFor(harness.Secrets, namespace)
	spec.MaxQPS = 1
	name := h.Submit(spec)
	h.WaitFor(name, func(m *harness.Migration) bool { return m.Status.Counts.Current > 0 })
	h.Must(h.Kube.CoreV1().Secrets(namespace).Delete(t.Context(), harness.SecretName(n-1), metav1.DeleteOptions{}))
	h.SetMaxQPS(name, 0)
	if got, want := h.WaitPhase(name, svmv1.PhaseSucceeded).Status.Counts, (svmv1.Counts{Total: n, Current: n - 1, Deleted: 1}); got != want {
		t.Errorf("counts are %+v, want %+v", got, want)
	}

	unnamed := h.Submit(svmv1.StorageVersionMigrationSpec{Resource: svmv1.Resource{Group: "apps", Resource: "deployments"}})
	expectFailure(t, h, unnamed, svmv1.ReasonForbidden, "deployments")
}
