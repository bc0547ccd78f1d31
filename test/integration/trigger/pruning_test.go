package trigger_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

func TestNoValueIsDroppedUntilTheCRDAllowsIt(t *testing.T) {
	c := newCluster(t, harness.Options{NoAudit: true})
	w := c.staleWidgets(harness.Widgets{Edit: func(crd *apiextensionsv1.CustomResourceDefinition) {
		delete(crd.Spec.Versions[1].Schema.OpenAPIV3Schema.Properties["spec"].Properties, "color")
	}})
	c.start("--auto-trigger-backoff=1h")
	var first svmv1.StorageVersionMigration
	c.Eventually(func(ctx context.Context) error {
		found, err := c.migrationsOf(ctx, w.Name())
		if len(found) == 0 || !found[0].Status.Phase.Finished() {
			return fmt.Errorf("no migration has finished: %w", err)
		}
		first = found[0]
		return nil
	})
	if first.Status.Counts.Failed != 3 || !strings.Contains(first.Status.Failures[0].Message, "svm.dev/pruning: Allow") {
		t.Fatalf("status %+v", first.Status)
	}
	c.ExpectStored(w.Prefix(), map[string]int{w.APIVersion("v1"): 3})

	c.Must(c.shows("ObjectsFailed: WouldPrune", "get", "svm")(t.Context()))
	c.Eventually(c.conditionSays(w, first.Name+" has failed with ObjectsFailed: WouldPrune"))

	// The annotation does not wait for the backoff.
	c.Kubectl("annotate", "crd", w.Name(), "svm.dev/pruning=Allow")
	c.awaitStored(w.Prefix(), w.APIVersion("v2"), 3)
	c.Eventually(func(ctx context.Context) error {
		events, err := c.Kube.CoreV1().Events("").List(ctx, metav1.ListOptions{FieldSelector: "type=Warning,reason=Pruned"})
		if err == nil && !slices.ContainsFunc(events.Items, func(e corev1.Event) bool { return strings.HasPrefix(e.Message, "3 objects lost values to pruning") }) {
			return fmt.Errorf("the Events are %v", events.Items)
		}
		return err
	})

	// An uninstall deletes the namespaces in the manifests, with all that they hold.
	manifests, err := harness.RepoPath("deploy", "base")
	c.Must(err)
	installed := c.Kubectl("kustomize", manifests)
	copies, err := c.Kube.CoreV1().Secrets("").List(t.Context(), metav1.ListOptions{LabelSelector: "svm.dev/backup"})
	c.Must(err)
	if len(copies.Items) == 0 || strings.Contains(installed, "name: "+copies.Items[0].Namespace+"\n") {
		t.Errorf("%d Secrets hold copies, and an uninstall would delete them", len(copies.Items))
	}
}
