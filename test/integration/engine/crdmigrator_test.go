package engine_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/svm-controller/svm-controller/pkg/crdmigrator"
	"github.com/svm-controller/svm-controller/pkg/migrator"
	"github.com/svm-controller/svm-controller/test/harness"
)

func trimmed(h *harness.T, w harness.Widgets) func(context.Context) error {
	return func(ctx context.Context) error {
		crd, err := h.Cluster.CRD(ctx, w.Name())
		if err == nil && !slices.Equal(crd.Status.StoredVersions, []string{"v2"}) {
			return fmt.Errorf("storedVersions is %v", crd.Status.StoredVersions)
		}
		return err
	}
}

func TestTheExampleOperatorNeedsOnlyItsMarkers(t *testing.T) {
	t.Parallel()
	const user = "system:serviceaccount:default:operator"
	source, err := harness.RepoPath("examples", "operator")
	if err != nil {
		t.Fatal(err)
	}
	binary := filepath.Join(t.TempDir(), "operator")
	if output, err := exec.CommandContext(t.Context(), "go", "build", "-C", source, "-ldflags=-w", "-o", binary).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	h := harness.New(t, harness.Options{})
	h.Kubectl("apply", "-f", filepath.Join(source, "role.yaml"))
	h.Kubectl("create", "clusterrolebinding", "operator", "--clusterrole=widget-operator", "--user="+user)
	operator := h.Adopt(h.StartProcess("operator", exec.Command(binary, "--kubeconfig="+h.WriteKubeconfig(h.ServiceAccountConfig("default", "operator")))))

	w := h.InstallWidgets(harness.Widgets{Group: "example.com"})
	h.SeedWidgets(w, "default", 5)
	h.Eventually(func(context.Context) error {
		if !slices.ContainsFunc(h.Audit(user), func(request harness.AuditEntry) bool { return request.Verb == "watch" }) {
			return errors.New("it does not watch yet")
		}
		return nil
	})
	h.Consistently(time.Second, func(context.Context) error {
		for _, request := range h.Audit(user) {
			if request.Verb != "watch" && request.Verb != "list" || request.ObjectRef.Name != w.Name() {
				return fmt.Errorf("all is current, and it has sent %s %s", request.Verb, request.RequestURI)
			}
		}
		return nil
	})

	h.SetStorageVersion(w, "v2")
	h.EventuallyWhile(operator, trimmed(h, w))
	h.ExpectStored(w.Prefix(), map[string]int{w.APIVersion("v2"): 5})
	h.Must(operator.Stop())
	for _, request := range h.Audit(user) {
		if request.ResponseStatus.Code == http.StatusForbidden {
			t.Errorf("the markers lack %s %s", request.Verb, request.RequestURI)
		}
	}
}

func TestCRDMigratorRetriesAndLosesNothing(t *testing.T) {
	t.Parallel()
	h := harness.New(t, harness.Options{NoAudit: true})
	refused := h.InstallWidgets(harness.Widgets{})
	lossy := h.InstallWidgets(harness.Widgets{Edit: func(crd *apiextensionsv1.CustomResourceDefinition) {
		delete(crd.Spec.Versions[1].Schema.OpenAPIV3Schema.Properties["spec"].Properties, "color")
	}})
	for _, w := range []harness.Widgets{refused, lossy} {
		h.SeedWidgets(w, "frozen", 2)
		h.SetStorageVersion(w, "v2")
	}
	refusal := h.StartAdmissionWebhook(harness.Admission{
		Resource: refused.GVR("").GroupResource(), Namespace: "frozen",
		Validate: func(*admissionv1.AdmissionRequest) error { return errors.New("frozen") },
	})

	engine := migrator.DefaultOptions()
	engine.SettlePeriod = 0
	start := func(w harness.Widgets, backoff time.Duration) <-chan error {
		results := make(chan error, 1000)
		m, err := crdmigrator.New(h.Config, crdmigrator.Options{
			CRDs:     []string{w.Name(), "absent.example.com"},
			Backup:   migrator.BackupDir(t.TempDir()),
			Backoff:  backoff,
			Engine:   &engine,
			Finished: func(_ string, _ migrator.Status, err error) { results <- err },
		})
		h.Must(err)
		var running sync.WaitGroup
		t.Cleanup(running.Wait)
		running.Go(func() {
			if err := m.Start(t.Context()); err != nil {
				t.Error(err)
			}
		})
		return results
	}
	expectFailure := func(results <-chan error, want string) {
		t.Helper()
		select {
		case err := <-results:
			if !strings.Contains(fmt.Sprint(err), want) {
				t.Fatalf("want a failure with %q, got %v", want, err)
			}
		case <-time.After(harness.Timeout):
			t.Fatal("no migration has finished")
		}
	}

	results := start(refused, 100*time.Millisecond)
	expectFailure(results, "frozen/"+harness.WidgetName(0))
	expectFailure(results, "frozen")
	h.Must(refusal.Remove(t.Context()))
	h.Eventually(trimmed(h, refused))
	h.ExpectStored(refused.Prefix(), map[string]int{refused.APIVersion("v2"): 2})

	expectFailure(start(lossy, time.Hour), "spec.color")
	h.ExpectStored(lossy.Prefix(), map[string]int{lossy.APIVersion("v1"): 2})
	h.Kubectl("annotate", "crd", lossy.Name(), "svm.dev/pruning=Allow")
	h.Eventually(trimmed(h, lossy))
}
