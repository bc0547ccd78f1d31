package plugin

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

const replaceData = `[{"op":"replace","path":"/data","value":{"value":"eA=="}}]`

// secretsUnder seeds a new namespace, and puts a mutating webhook in front of it.
func secretsUnder(h *harness.T, n int, mutate func(*admissionv1.AdmissionRequest) string) (namespace string) {
	namespace = harness.UniqueName("hooked")
	h.SeedSecrets(namespace, n, 16)
	h.StartAdmissionWebhook(harness.Admission{Resource: harness.Secrets.GroupResource(), Namespace: namespace, Mutate: mutate})
	return namespace
}

// expectCopies checks that a folder has the data of n of the Secrets.
func expectCopies(t *testing.T, dir string, before harness.Snapshot, n int) {
	t.Helper()
	found := 0
	for key, secret := range before {
		files, _ := filepath.Glob(filepath.Join(dir, "secrets", key, "*.json"))
		for _, file := range files {
			text, _ := os.ReadFile(file)
			if strings.Contains(string(text), fmt.Sprint(secret.Object["data"].(map[string]any)["value"])) {
				found++
			}
		}
	}
	if found != n {
		t.Errorf("%d Secrets have a copy, want %d", found, n)
	}
}

func TestMainPathAWebhookCannotReplaceTheDataOfSecrets(t *testing.T) {
	t.Parallel()
	h, dir := shared.For(t), t.TempDir()
	namespace := secretsUnder(h, 12, func(*admissionv1.AdmissionRequest) string { return replaceData })
	before, untouched := h.Snapshot(harness.Secrets).In(namespace), expectUntouched(t, h, harness.SecretsPrefix+namespace)

	expect(t, h.Plugin("migrate", "secrets", "-n", namespace), 1, "12 of 12", "data.value", harness.SecretName(4)+" and 7 more", "--mutation=Allow")
	spec := harness.SpecFor(harness.Secrets)
	spec.Namespaces = []string{namespace}
	if m := h.WaitPhase(h.Submit(spec), svmv1.PhaseFailed); m.Status.Counts.Failed != 12 {
		t.Errorf("status %+v", m.Status)
	}
	vault := harness.UniqueName("vault")
	h.StartAdmissionWebhook(harness.Admission{
		Resource: harness.Secrets.GroupResource(), Namespace: vault, Operations: []registrationv1.OperationType{registrationv1.Create},
		Mutate: func(*admissionv1.AdmissionRequest) string { return replaceData },
	})
	expect(t, h.Plugin("migrate", "secrets", "-n", namespace, "--mutation=Allow", "--backup-namespace", vault), 1, "admission changed the copy")
	untouched()

	expect(t, h.Plugin("migrate", "secrets", "-n", namespace, "--mutation=Allow", "--backup-dir", dir), 0, "admission changed 12 objects", dir)
	expectCopies(t, dir, before, 12)
}

func TestAMutatorIsAssumedWhereItsConfigurationCannotBeRead(t *testing.T) {
	t.Parallel()
	h := shared.For(t)
	// No sample takes the first object.
	namespace := secretsUnder(h, 12, func(r *admissionv1.AdmissionRequest) string {
		return map[string]string{harness.SecretName(0): replaceData}[r.Name]
	})
	defer expectUntouched(t, h, harness.SecretsPrefix+namespace)()
	for _, fault := range []harness.Fault{harness.Fail(http.StatusForbidden), harness.Fail(http.StatusInternalServerError), harness.Throttle(1), harness.Cut()} {
		proxy := h.StartProxy(func(r *http.Request) harness.Fault {
			if strings.HasSuffix(r.URL.Path, "/mutatingwebhookconfigurations") {
				return fault
			}
			return nil
		})
		expect(t, h.PluginAs(harness.Via(proxy.URL, h.Config), "migrate", "secrets", "-n", namespace), 1, "1 of 12", "data.value")
	}
}

func TestAWebhookThatChangesNoContentNeedsNoFlag(t *testing.T) {
	t.Parallel()
	h := shared.For(t)
	w := staleWidgets(h, harness.Widgets{}, 3)
	h.StartAdmissionWebhook(harness.Admission{Resource: w.GVR("").GroupResource(), Mutate: func(r *admissionv1.AdmissionRequest) string {
		return map[string]string{harness.WidgetName(0): `[{"op":"add","path":"/metadata/labels","value":{"seen":"yes"}}]`}[r.Name]
	}})
	expect(t, h.Plugin("migrate", w.Name(), noSettling), 0, "admission changed 1 object", "metadata.labels")
	h.ExpectStored(w.Prefix(), map[string]int{w.APIVersion("v2"): 3})
}

func TestAWebhookThatSparesDryRunsStopsTheRun(t *testing.T) {
	t.Parallel()
	h, dir := shared.For(t), t.TempDir()
	var replaced atomic.Int32
	namespace := secretsUnder(h, 100, func(r *admissionv1.AdmissionRequest) string {
		if *r.DryRun {
			return ""
		}
		replaced.Add(1)
		return replaceData
	})
	before := h.Snapshot(harness.Secrets).In(namespace)
	expect(t, h.Plugin("migrate", "secrets", "-n", namespace, "--backup-dir", dir, "--max-in-flight=4"), 1, "no dry run had shown", dir)
	if n := replaced.Load(); n == 0 || n > 4 {
		t.Errorf("%d Secrets were replaced", n)
	}
	expectCopies(t, dir, before, int(replaced.Load()))
}

func TestWritesThatHangHoldBackNoOthers(t *testing.T) {
	t.Parallel()
	const hanging, healthy = 10, 40
	h := harness.New(t, harness.Options{NoAudit: true, Encryption: harness.EncryptSecrets("k1")})
	h.SeedSecrets("default", hanging+healthy, 16)
	h.RotateKeys(harness.EncryptSecrets("k2", "k1"))
	// Unlike a webhook, the proxy never times out. So the others get through only if these give up their places.
	release := make(chan struct{})
	proxy := h.StartProxy(func(r *http.Request) harness.Fault {
		if r.Method == http.MethodPatch && filepath.Base(r.URL.Path) < harness.SecretName(hanging) {
			return harness.Block(release)
		}
		return nil
	})
	plugin := h.StartPlugin(harness.Via(proxy.URL, h.Config), "migrate", "secrets", "--key=k2")
	h.EventuallyWhile(plugin, func(ctx context.Context) error {
		return h.Cluster.ExpectStored(ctx, harness.SecretsPrefix, map[string]int{"k1": hanging, "k2": healthy})
	})
	close(release)
	expect(t, h.Wait(plugin), 0)
	h.ExpectStored(harness.SecretsPrefix, map[string]int{"k2": hanging + healthy})
}
