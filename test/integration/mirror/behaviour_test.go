package mirror_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

// testBehaviour runs what holds for every foreign API.
func testBehaviour(t *testing.T, cluster *harness.Cluster, api schema.GroupVersionResource) {
	t.Helper()
	t.Run(api.Version, func(t *testing.T) {
		for name, test := range map[string]func(user){
			"migrates, and again when recreated": migratesTwice,
			"reports a refused object":           reportsRefusal,
			"drops no value unasked":             dropsNoValue,
			"fails before any watermark":         failsEarly,
			"stops when deleted":                 stopsWhenDeleted,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(newUser(t, cluster, api))
			})
		}
	})
}

func migratesTwice(u user) {
	name := strings.Repeat("long-name.", 25) + "end"
	w := u.staleWidgets(5)
	first := u.create(name, w.GVR("v2"))
	status := u.await(name, "Succeeded", metav1.ConditionTrue, "5 objects: 5 rewritten,")
	u.ExpectStored(w.Prefix(), map[string]int{w.APIVersion("v2"): 5})
	if status.Conditions[0].Type != "Succeeded" || meta.IsStatusConditionTrue(status.Conditions, "Running") {
		u.t.Errorf("want Succeeded first, and Running not true: %+v", status.Conditions)
	}
	if (status.ResourceVersion == "") != (u.api.Group == legacyGroup) {
		u.t.Errorf("status.resourceVersion is %q", status.ResourceVersion)
	}

	u.SetStorageVersion(w, "v1")
	u.delete(name)
	u.create(name, w.GVR("v1"))
	u.await(name, "Succeeded", metav1.ConditionTrue, "5 objects: 5 rewritten,")
	u.ExpectStored(w.Prefix(), map[string]int{w.APIVersion("v1"): 5})
	u.awaitMigrations(first, 0)
}

func dropsNoValue(u user) {
	w := u.InstallWidgets(harness.Widgets{Edit: func(crd *apiextensionsv1.CustomResourceDefinition) {
		delete(crd.Spec.Versions[1].Schema.OpenAPIV3Schema.Properties["spec"].Properties, "color")
	}})
	u.SeedWidgets(w, "default", 2)
	u.SetStorageVersion(w, "v2")
	refused, allowed := harness.UniqueName("refused"), harness.UniqueName("allowed")
	u.create(refused, w.GVR("v2"))
	u.await(refused, "Failed", metav1.ConditionTrue, "would drop spec.color")
	u.ExpectStored(w.Prefix(), map[string]int{w.APIVersion("v1"): 2})

	u.Kubectl("annotate", "crd", w.Name(), "svm.dev/pruning=Allow")
	u.create(allowed, w.GVR("v2"))
	u.await(allowed, "Succeeded", metav1.ConditionTrue, "2 objects lost values to pruning")
	u.ExpectStored(w.Prefix(), map[string]int{w.APIVersion("v2"): 2})
	u.Kubectl("delete", "secrets", "--all", "--namespace=svm-backups") // Later steps count the cluster's Secrets.
}

func reportsRefusal(u user) {
	w := u.staleWidgets(3)
	u.Freeze(w.GVR("v2"), "default", harness.WidgetName(1))

	u.create("refused", w.GVR("v2"))
	for _, text := range []string{"failed=1", "default/" + harness.WidgetName(1), harness.FrozenMessage} {
		u.await("refused", "Failed", metav1.ConditionTrue, text)
	}
	u.ExpectStored(w.Prefix(), map[string]int{w.APIVersion("v1"): 1, w.APIVersion("v2"): 2})
}

func failsEarly(u user) {
	u.create("misspelt", schema.GroupVersionResource{Version: "v1", Resource: "secrts"})
	u.await("misspelt", "Failed", metav1.ConditionTrue, "secrets")
	if u.api.Version == "v1alpha1" { // In later versions the server refuses such a request.
		u.create("malformed", schema.GroupVersionResource{Version: "v1", Resource: "pods/status"})
		u.await("malformed", "Failed", metav1.ConditionTrue, "spec.resource.resource")
	}
}

func stopsWhenDeleted(u user) {
	const objects = harness.SlowObjects
	ctx := u.t.Context()
	w := u.staleWidgets(objects)
	// A slow dry run holds the resource until the request's own migration has been slowed down too.
	blocker, err := u.ours.Create(ctx, &svmv1.StorageVersionMigration{
		ObjectMeta: metav1.ObjectMeta{Name: harness.UniqueName("blocker")},
		Spec:       svmv1.StorageVersionMigrationSpec{Resource: svmv1.Resource{Group: w.Group, Resource: "widgets"}, DryRun: true, MaxQPS: 1},
	}, metav1.CreateOptions{})
	u.Must(err)
	u.WaitPhase(blocker.Name, svmv1.PhaseRunning)
	request := u.create("slow", w.GVR("v2"))
	u.await("slow", "Running", metav1.ConditionFalse, svmv1.ReasonQueued)
	u.SetMaxQPS(u.awaitMigrations(request, 1)[0].Name, 1)
	u.Must(u.ours.Delete(ctx, blocker.Name, metav1.DeleteOptions{}))
	u.await("slow", "Running", metav1.ConditionTrue, fmt.Sprintf("total=%d ", objects))

	u.delete("slow")
	u.awaitMigrations(request, 0)
	left := u.Forms(w.Prefix())[w.APIVersion("v1")]
	u.Consistently(4*time.Second, func(ctx context.Context) error {
		forms, err := u.Cluster.Forms(ctx, w.Prefix())
		// One write may have been on its way.
		if now := forms[w.APIVersion("v1")]; err == nil && (now == 0 || now < left-1) {
			return fmt.Errorf("%d objects were left at the deletion, and now %d are", left, now)
		}
		return err
	})
}
