package chaos_test

import (
	"context"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

const (
	stableObjects  = 120
	churnedObjects = 20
	// Stable objects are never touched by the test, so any change to them is the controller's.
	stableNamespace = "stable"
	churnNamespace  = "churn"
)

// subject is a resource whose objects are all stale.
type subject struct {
	resource schema.GroupVersionResource
	spec     svmv1.StorageVersionMigrationSpec
	prefix   string
	// form is the key or apiVersion that every object must end in.
	form   string
	crd    string
	name   func(i int) string
	object func(name string) *unstructured.Unstructured
	// switchAway moves the target away from form, and switchBack brings it back. It may be away at the start.
	switchAway, switchBack func()
	away                   bool
	// mismatched means that, at the start, the second server cannot read what the first writes.
	mismatched bool
	conversion *harness.ConversionWebhook
}

func staleWidgets(t *testing.T, h *harness.T, random *rand.Rand) subject {
	t.Helper()
	var s subject
	var w harness.Widgets
	if random.IntN(2) == 0 {
		s.conversion = h.StartConversionWebhook(nil)
		w.Conversion = s.conversion.Conversion
	}
	w = h.InstallWidgets(w)
	t.Cleanup(func() {
		h.Must(h.Extensions.ApiextensionsV1().CustomResourceDefinitions().Delete(context.WithoutCancel(t.Context()), w.Name(), metav1.DeleteOptions{}))
	})
	h.SeedWidgets(w, stableNamespace, stableObjects)
	h.SeedWidgets(w, churnNamespace, churnedObjects)
	h.SetStorageVersion(w, "v2")
	s.resource, s.spec, s.prefix, s.form, s.crd = w.GVR("v2"), harness.SpecFor(w.GVR("")), w.Prefix(), w.APIVersion("v2"), w.Name()
	s.name = harness.WidgetName
	s.object = func(name string) *unstructured.Unstructured { return w.Object("v2", churnNamespace, name) }
	s.switchAway = func() { h.UpdateCRD(w.Name(), harness.StoreAs("v1")) }
	s.switchBack = func() { h.UpdateCRD(w.Name(), harness.StoreAs("v2")) }
	return s
}

// staleSecrets leaves the second API server on the old key, as a rollout does.
func staleSecrets(t *testing.T, h *harness.T, random *rand.Rand, key *string) subject {
	t.Helper()
	old, fresh := *key, harness.UniqueName("k")
	*key = fresh
	h.SeedSecrets(stableNamespace, stableObjects, 64)
	h.SeedSecrets(churnNamespace, churnedObjects, 64)
	t.Cleanup(func() {
		for _, namespace := range []string{stableNamespace, churnNamespace} {
			h.Must(h.Kube.CoreV1().Secrets(namespace).DeleteCollection(context.WithoutCancel(t.Context()), metav1.DeleteOptions{}, metav1.ListOptions{}))
		}
	})
	s := subject{
		resource: harness.Secrets, spec: harness.SpecFor(harness.Secrets), prefix: harness.SecretsPrefix, form: fresh, name: harness.SecretName,
		object: func(name string) *unstructured.Unstructured {
			return &unstructured.Unstructured{Object: map[string]any{
				"apiVersion": "v1", "kind": "Secret", "metadata": map[string]any{"name": name}, "stringData": map[string]any{"a": "b"},
			}}
		},
		switchAway: func() { h.Must(h.Servers[1].RotateKeys(t.Context(), harness.EncryptSecrets(old, fresh))) },
		switchBack: func() { h.Must(h.Servers[1].RotateKeys(t.Context(), harness.EncryptSecrets(fresh, old))) },
		away:       random.IntN(2) == 0,
	}
	if random.IntN(3) > 0 {
		s.spec.Encryption = &svmv1.Encryption{KeyName: fresh}
	}
	var both sync.WaitGroup
	both.Go(func() {
		if err := h.Servers[0].RotateKeys(t.Context(), harness.EncryptSecrets(fresh, old)); err != nil {
			t.Error(err)
		}
	})
	// Older servers show no hash of their file, so there one write has to find it out.
	if s.mismatched = random.IntN(2) == 0 && harness.KubernetesMinor(t) >= 34; s.mismatched {
		otherSecret := strings.Replace(harness.EncryptSecrets(fresh, old), harness.AESCBC(fresh).Secret(), harness.AESCBC("other").Secret(), 1)
		h.Must(h.Servers[1].RotateKeys(t.Context(), []string{otherSecret, harness.EncryptSecrets(old)}[random.IntN(2)]))
	} else {
		map[bool]func(){true: s.switchAway, false: s.switchBack}[s.away]()
	}
	both.Wait()
	return s
}

// stable returns the stable objects, without the versions in managedFields, which a relabel moves.
func (s subject) stable(h *harness.T) harness.Snapshot {
	snapshot := h.Snapshot(s.resource).In(stableNamespace)
	for _, object := range snapshot {
		entries := object.GetManagedFields()
		for i := range entries {
			entries[i].APIVersion = ""
		}
		object.SetManagedFields(entries)
	}
	return snapshot
}

// expectReadable holds whatever the result: storedVersions names every version that etcd has.
func (s subject) expectReadable(t *testing.T, h *harness.T) {
	t.Helper()
	if s.crd == "" {
		return
	}
	listed := h.CRD(s.crd).Status.StoredVersions
	for form, n := range h.Forms(s.prefix) {
		if !slices.Contains(listed, path.Base(form)) {
			t.Errorf("%d objects are stored as %s, but storedVersions is %v", n, form, listed)
		}
	}
}

func (s subject) expectMigrated(t *testing.T, h *harness.T, before harness.Snapshot) {
	t.Helper()
	for _, stored := range h.Stored(s.prefix) {
		if stored.Form() != s.form {
			t.Errorf("Succeeded, but %s is stored as %s", stored.Key, stored.Form())
		}
	}
	if diff := before.Diff(s.stable(h)); diff != "" || len(before) != stableObjects {
		t.Errorf("%d stable objects, with changes:\n%s", len(before), diff)
	}
	for key, object := range h.Snapshot(s.resource) {
		if object.Object["spec"] == nil && object.Object["data"] == nil {
			t.Errorf("%s is empty, so the controller created it", key)
		}
	}
	if s.crd != "" && strings.Join(h.CRD(s.crd).Status.StoredVersions, ",") != "v2" {
		t.Errorf("storedVersions = %v", h.CRD(s.crd).Status.StoredVersions)
	}
}

// churn creates, updates and deletes objects through both servers until it is stopped.
func churn(t *testing.T, h *harness.T, s subject, random *rand.Rand) (stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for ctx.Err() == nil {
			objects := h.Servers[random.IntN(len(h.Servers))].Dynamic.Resource(s.resource).Namespace(churnNamespace)
			name := s.name(random.IntN(churnedObjects + 5))
			// Errors are expected: the object may be gone, or the server down.
			switch random.IntN(3) {
			case 0:
				_, _ = objects.Create(ctx, s.object(name), metav1.CreateOptions{})
			case 1:
				label := `{"metadata":{"labels":{"churn":"` + harness.UniqueName("n") + `"}}}`
				_, _ = objects.Patch(ctx, name, types.MergePatchType, []byte(label), metav1.PatchOptions{})
			default:
				_ = objects.Delete(ctx, name, metav1.DeleteOptions{})
			}
			time.Sleep(40 * time.Millisecond)
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}
