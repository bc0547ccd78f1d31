package mirror_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/svm-controller/svm-controller/internal/migrate/svmclient"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

// user is a client of one foreign API.
type user struct {
	*harness.T
	t        *testing.T
	api      schema.GroupVersionResource
	requests dynamic.ResourceInterface
	ours     *svmclient.Client
}

type foreignStatus struct {
	ResourceVersion string             `json:"resourceVersion"`
	Conditions      []metav1.Condition `json:"conditions"`
}

func newUser(t *testing.T, cluster *harness.Cluster, api schema.GroupVersionResource) user {
	t.Helper()
	h := cluster.For(t)
	ours, err := svmclient.New(h.Config)
	h.Must(err)
	return user{T: h, t: t, api: api, requests: h.Dynamic.Resource(api), ours: ours}
}

func (u user) create(name string, resource schema.GroupVersionResource) *unstructured.Unstructured {
	u.t.Helper()
	fields := map[string]string{"group": resource.Group, "resource": resource.Resource}
	if u.api.Version == "v1alpha1" {
		fields["version"] = resource.Version
	}
	request := &unstructured.Unstructured{}
	request.SetGroupVersionKind(u.api.GroupVersion().WithKind(svmv1.Kind))
	request.SetName(name)
	u.Must(unstructured.SetNestedStringMap(request.Object, fields, "spec", "resource"))
	created, err := u.requests.Create(u.t.Context(), request, metav1.CreateOptions{})
	u.Must(err)
	return created
}

func (u user) delete(name string) {
	u.t.Helper()
	u.Must(u.requests.Delete(u.t.Context(), name, metav1.DeleteOptions{}))
}

// await waits for a condition whose reason or message has some text.
func (u user) await(name, conditionType string, want metav1.ConditionStatus, text string) foreignStatus {
	u.t.Helper()
	var request struct {
		Status foreignStatus `json:"status"`
	}
	u.Eventually(func(ctx context.Context) error {
		object, err := u.requests.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &request); err != nil {
			return err
		}
		conditions := request.Status.Conditions
		found := meta.FindStatusCondition(conditions, conditionType)
		if found != nil && found.Status == want && strings.Contains(found.Reason+" "+found.Message, text) {
			return nil
		}
		err = fmt.Errorf("want %s=%s with %q, got %+v", conditionType, want, text, conditions)
		if meta.IsStatusConditionTrue(conditions, "Succeeded") || meta.IsStatusConditionTrue(conditions, "Failed") {
			return harness.Permanent(err)
		}
		return err
	})
	return request.Status
}

// awaitMigrations waits until a request has exactly so many migrations.
func (u user) awaitMigrations(request *unstructured.Unstructured, want int) (found []svmv1.StorageVersionMigration) {
	u.t.Helper()
	u.Eventually(func(ctx context.Context) error {
		list, err := u.ours.List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		found = slices.DeleteFunc(list.Items, func(m svmv1.StorageVersionMigration) bool {
			return len(m.OwnerReferences) == 0 || m.OwnerReferences[0].UID != request.GetUID()
		})
		if len(found) != want {
			return fmt.Errorf("%s has %d migrations, want %d", request.GetName(), len(found), want)
		}
		return nil
	})
	return found
}

// staleWidgets installs a CRD that stores v2, with n objects still in v1.
func (u user) staleWidgets(n int) harness.Widgets {
	u.t.Helper()
	w := u.InstallWidgets(harness.Widgets{})
	u.SeedWidgets(w, "default", n)
	u.SetStorageVersion(w, "v2")
	return w
}
