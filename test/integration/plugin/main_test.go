// Package plugin tests the kubectl-svm binary against a real API server, and judges by what etcd holds.
package plugin

import (
	"context"
	"os"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

// noSettling is safe here because the harness waits until a new storage version is in use.
const noSettling = "--settle-period=0s"

var shared = harness.Share(harness.Options{}, func(ctx context.Context, c *harness.Cluster) error {
	if err := c.Install(ctx); err != nil {
		return err
	}
	_, err := c.StartController(ctx, noSettling)
	return err
})

// withoutStatus is for check on CRDs with a webhook. status reads those in every version, and check would hear it as a client.
var withoutStatus = harness.Share(harness.Options{}, nil)

func TestMain(m *testing.M) {
	code := shared.Run(m)
	withoutStatus.Close()
	os.Exit(code)
}

// migrations is the documented output of migrate, wait and retry.
type migrations struct {
	Migrations []struct {
		Name, Resource, Reason string
		Phase                  svmv1.Phase
		Assurance              svmv1.Assurance
		Counts                 svmv1.Counts
		ExpectedGrowthBytes    int64
	}
	Skipped     []struct{ Resource, Why string }
	NextCommand string
}

var expect = harness.Expect

// staleWidgets returns a CRD that stores v2, with n objects in the default namespace that are still stored as v1.
func staleWidgets(h *harness.T, w harness.Widgets, n int) harness.Widgets {
	w = h.InstallWidgets(w)
	h.SeedWidgets(w, "default", n)
	h.SetStorageVersion(w, "v2")
	return w
}

func writeCRD(h *harness.T, crd *apiextensionsv1.CustomResourceDefinition) string {
	data, err := yaml.Marshal(crd)
	h.Must(err)
	return h.WriteFile("crd-*.yaml", data)
}

// userWith returns a new user who has only these rules.
func userWith(t *testing.T, h *harness.T, rules ...rbacv1.PolicyRule) *rest.Config {
	t.Helper()
	meta := metav1.ObjectMeta{Name: harness.UniqueName("user")}
	_, err := h.Kube.RbacV1().ClusterRoles().Create(t.Context(), &rbacv1.ClusterRole{ObjectMeta: meta, Rules: rules}, metav1.CreateOptions{})
	h.Must(err)
	h.Kubectl("create", "clusterrolebinding", meta.Name, "--clusterrole", meta.Name, "--user", meta.Name)
	h.Eventually(func(ctx context.Context) error {
		resource := rules[0].Resources[0] + "." + rules[0].APIGroups[0]
		_, err := h.Cluster.Kubectl(ctx, "auth", "can-i", rules[0].Verbs[0], resource, "--as", meta.Name)
		return err
	})
	return h.UserConfig(meta.Name)
}

func rule(group, resource string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
}
