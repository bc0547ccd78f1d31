package plugin

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

// snapshotAll reads every stored resource, and fails the test if one has no object to try.
func snapshotAll(t *testing.T, h *harness.T) map[schema.GroupVersionResource]harness.Snapshot {
	t.Helper()
	lists, err := h.Kube.Discovery().ServerPreferredResources()
	h.Must(err)
	resources, err := discovery.GroupVersionResources(discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "patch"}}, lists))
	h.Must(err)
	all := map[schema.GroupVersionResource]harness.Snapshot{}
	for resource := range resources {
		all[resource] = h.Snapshot(resource)
		for name, object := range all[resource] {
			if keptByTheServer(object) {
				delete(all[resource], name)
			}
		}
		if len(all[resource]) == 0 {
			t.Errorf("testdata/every-kind.yaml has no object of %s", resource)
		}
	}
	return all
}

// keptByTheServer is true of the Lease that the API server renews by itself.
func keptByTheServer(object *unstructured.Unstructured) bool {
	return object.GetLabels()["apiserver.kubernetes.io/identity"] != ""
}

// TestAllChangesNothingButResourceVersions puts a new key over everything, so that each write is a real one.
func TestAllChangesNothingButResourceVersions(t *testing.T) {
	t.Parallel()
	h := harness.New(t, harness.Options{NoAudit: true})
	kinds, err := filepath.Abs("testdata/every-kind.yaml")
	h.Must(err)
	// An older server lacks some kinds. snapshotAll notices any that it has and did not create.
	_, createErr := h.Cluster.Kubectl(t.Context(), "create", "-f", kinds)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(createErr)
		}
	})
	h.SeedWidgets(h.InstallWidgets(harness.Widgets{}), "default", 1)

	plain := expect(t, h.Plugin("migrate", "--all", noSettling, "-o", "json"), 0)
	for _, left := range []string{"events", "tokenreviews.authentication.k8s.io"} {
		if !slices.ContainsFunc(harness.Decode[migrations](t, plain).Skipped, func(s struct{ Resource, Why string }) bool { return s.Resource == left }) {
			t.Errorf("%s is not listed as left out", left)
		}
	}
	expect(t, h.Plugin("migrate", "secrets", "--submit"), 1, "not installed")

	h.RotateKeys(harness.Encrypt([]string{"*.*"}, harness.AESGCM("k1"), harness.Identity()))
	// The server shows that it encrypts Events once it has written one.
	h.Kubectl("annotate", "event", "sample", "-n", "kinds", "example.com/seen=true")
	before := snapshotAll(t, h)
	result := expect(t, h.Plugin("migrate", "--all", noSettling, "-o", "json"), 0)
	for resource, after := range snapshotAll(t, h) {
		if diff := before[resource].Diff(after); diff != "" {
			t.Errorf("%s: %s", resource, diff)
		}
	}
	for _, object := range h.Stored("/registry/") {
		inNoAPI := slices.Contains([]string{"ranges", "masterleases", "peerserverleases"}, strings.Split(object.Key, "/")[2])
		if object.KeyName != "k1" && !inNoAPI {
			t.Errorf("%s is still stored as %s", object.Key, object.Form())
		}
	}
	for _, m := range harness.Decode[migrations](t, result).Migrations {
		if m.Phase != svmv1.PhaseSucceeded || m.Assurance == "" || m.Resource == "events.events.k8s.io" {
			t.Errorf("%+v", m)
		}
	}
}
