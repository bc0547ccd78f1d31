package trigger_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

// shows returns a check of what kubectl prints.
func (c cluster) shows(want string, args ...string) func(context.Context) error {
	return func(ctx context.Context) error {
		output, err := c.Cluster.Kubectl(ctx, args...)
		if err == nil && !strings.Contains(output, want) {
			return fmt.Errorf("want %q in:\n%s", want, output)
		}
		return err
	}
}

func (c cluster) conditionSays(w harness.Widgets, want string) func(context.Context) error {
	return c.shows(want, "get", "crd", w.Name(), `--output=jsonpath={.status.conditions[?(@.type=="StorageMigrating")].message}`)
}

func onlyVersion(name string) func(*apiextensionsv1.CustomResourceDefinition) {
	return func(crd *apiextensionsv1.CustomResourceDefinition) {
		crd.Spec.Versions = crd.Spec.Versions[len(crd.Spec.Versions)-1:]
		crd.Spec.Versions[0].Name = name
	}
}

func TestARequestWaitsForItsCRD(t *testing.T) {
	c := newCluster(t, harness.Options{NoAudit: true})
	w := harness.Widgets{Group: "later.example.com"}
	c.start("--monitor-grace-period=0")
	spec := harness.SpecFor(w.GVR(""))
	spec.StorageVersion = "v3"
	name := c.Submit(spec)
	c.Eventually(c.shows(svmv1.ReasonWaitingForStorageVersion, "get", "svm", name))

	// The trigger's migration to v2 is younger, and must not queue behind it.
	w = c.staleWidgets(w)
	plugin := c.StartPlugin(c.Config, "migrate", w.Name(), "--storage-version=v3", "--settle-period=1s")
	c.awaitStored(w.Prefix(), w.APIVersion("v2"), 3)
	c.awaitAllHandled()
	c.Eventually(c.conditionSays(w, name+" is blocked by WaitingForStorageVersion"))
	c.Must(c.shows("Pending", "get", "svm", name)(t.Context()))
	if plugin.Exited() {
		t.Fatalf("the plugin has not waited: %s", plugin.Logs())
	}

	c.Kubectl("annotate", "crd", w.Name(), "svm.dev/auto-migrate=false")
	c.UpdateCRD(w.Name(), func(crd *apiextensionsv1.CustomResourceDefinition) {
		crd.Spec.Versions[0].Name = "v3"
		harness.StoreAs("v3")(crd)
	})
	c.WaitPhase(name, svmv1.PhaseSucceeded)
	harness.Expect(t, c.Wait(plugin), 0)
	c.ExpectStored(w.Prefix(), map[string]int{w.APIVersion("v3"): 3})
	c.expectStoredVersions(w, "v3")

	spec = harness.SpecFor(harness.Secrets)
	spec.StorageVersion = "v1"
	c.Eventually(c.shows(svmv1.ReasonInvalidRequest, "get", "svm", c.Submit(spec)))
	harness.Expect(t, c.Plugin("migrate", w.Name(), "--storage-version="), 2, "must be a version")
	harness.Expect(t, c.Plugin("migrate", "--stale", "--storage-version=v3"), 2, "needs the CRDs to be named")
}

func TestTheDelayOutlastsARestart(t *testing.T) {
	const delay = 8 * time.Second
	c := newCluster(t, harness.Options{NoAudit: true})
	w := c.staleWidgets(harness.Widgets{})
	began := time.Now().Truncate(time.Second)
	changed := []string{"--namespace", harness.ControllerNamespace, "get", "configmap", recordName, `--output=jsonpath={.data.record\.json}`}
	controller := c.start("--auto-trigger-delay=1h")
	c.Eventually(c.shows(`"changed"`, changed...))
	controller.Kill()
	_, noted, _ := strings.Cut(c.Kubectl(changed...), `"changed"`)

	c.start("--auto-trigger-delay="+delay.String(), "--auto-trigger-poll-period=1h", "--settle-period=1h")
	c.Eventually(c.shows(svmv1.ReasonSettling, "get", "svm", "--output=wide"))
	c.Must(c.shows(noted, changed...)(t.Context()))
	migrations, err := c.migrationsOf(t.Context(), w.Name())
	c.Must(err)
	if waited := migrations[0].CreationTimestamp.Sub(began); waited < delay {
		t.Errorf("it was created after %s", waited)
	}
}

func TestManagedFieldsOfAVersionThatIsGone(t *testing.T) {
	c := newCluster(t, harness.Options{NoAudit: true})
	w := c.staleWidgets(harness.Widgets{})
	apply := func(ctx context.Context, version, manager string) error {
		object := w.Object(version, "default", harness.WidgetName(0))
		_, err := c.Dynamic.Resource(w.GVR(version)).Namespace("default").Apply(ctx, object.GetName(), object, metav1.ApplyOptions{FieldManager: manager})
		return err
	}
	controller := c.start()
	c.awaitStored(w.Prefix(), w.APIVersion("v2"), 3)
	c.awaitAllHandled()

	c.Must(apply(t.Context(), "v1", "late"))
	c.UpdateCRD(w.Name(), onlyVersion("v2"))
	c.Eventually(c.shows("Succeeded", "get", "svm", "--selector=svm.dev/cause=ManagedFields"))
	c.Must(c.shows(w.APIVersion("v2"), "get", w.Name(), harness.WidgetName(0), `--output=jsonpath={.metadata.managedFields[?(@.manager=="late")].apiVersion}`)(t.Context()))
	c.Must(apply(t.Context(), "v2", "another"))
	c.awaitAllHandled()

	controller.Kill()
	c.start()
	c.Consistently(3*time.Second, func(ctx context.Context) error {
		migrations, err := c.migrationsOf(ctx, w.Name())
		if len(migrations) != 2 {
			return fmt.Errorf("%d migrations: %w", len(migrations), err)
		}
		return nil
	})
}
