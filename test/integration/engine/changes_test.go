package engine_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/pkg/migrator"
	"github.com/svm-controller/svm-controller/test/harness"
)

func (f *fixture) mutate(resource schema.GroupVersionResource, namespace, name, patch string) {
	f.t.Helper()
	f.StartAdmissionWebhook(harness.Admission{Resource: resource.GroupResource(), Namespace: namespace, Mutate: func(r *admissionv1.AdmissionRequest) string {
		if r.Name == name {
			return patch
		}
		return ""
	}})
}

func TestMainPathWebhookCannotRollOutWorkloads(t *testing.T) {
	f := setUp(t)
	namespace := harness.UniqueName("apps")
	deployments := schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: "deployments"}
	f.EnsureNamespace(namespace)
	for _, name := range []string{"injected", "plain"} {
		f.Kubectl("create", "deployment", name, "--image=app", "--namespace="+namespace)
	}
	f.mutate(deployments, namespace, "injected", `[{"op":"replace","path":"/spec/template/spec/containers/0/image","value":"sidecar"}]`)
	before, request := f.Snapshot(deployments).In(namespace), requestFor(deployments, namespace)

	status := f.run(migrator.ReasonObjectsFailed, request)
	f.expectCounts(status, migrator.Counts{Total: 2, Current: 1, Failed: 1})
	f.expectReport(status.Failures, "injected", migrator.FailureWouldMutate, "spec.template.spec.containers[0].image")
	f.expectUnchanged(before, f.Snapshot(deployments).In(namespace))

	request.Mutation, request.Backup = migrator.MutationAllow, migrator.BackupDir(t.TempDir())
	status = f.run(migrator.ReasonMigrated, request)
	f.expectCounts(status, migrator.Counts{Total: 2, Current: 1, Rewritten: 1, Mutated: 1})
	f.expectReport(status.Findings, "injected", migrator.FindingMutated, "metadata.generation")
}

func TestMutationThatMetadataDoesNotShow(t *testing.T) {
	f := setUp(t)
	namespace := harness.UniqueName("config")
	configMaps := schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}
	f.SeedSecrets(namespace, 2, 16)
	f.Kubectl("create", "configmap", "settings", "--from-literal=a=b", "--namespace="+namespace)
	f.mutate(configMaps, namespace, "settings", `[{"op":"add","path":"/data/injected","value":"x"}]`)
	f.mutate(harness.Secrets, namespace, harness.SecretName(0), `[{"op":"add","path":"/data/injected","value":"eA=="}]`)
	f.mutate(harness.Secrets, namespace, harness.SecretName(1), `[{"op":"add","path":"/metadata/labels","value":{"a":"b"}}]`)

	f.expectReport(f.run(migrator.ReasonObjectsFailed, requestFor(configMaps, namespace)).Failures, "settings", migrator.FailureWouldMutate, "data.injected")

	before, request := f.Snapshot(harness.Secrets).In(namespace), requestFor(harness.Secrets, namespace)
	request.Mutation = migrator.MutationRefuse
	f.expectCounts(f.run(migrator.ReasonObjectsFailed, request), migrator.Counts{Total: 2, Failed: 2})
	f.expectUnchanged(before, f.Snapshot(harness.Secrets).In(namespace))

	request.Mutation = migrator.MutationAuto
	status := f.run(migrator.ReasonObjectsFailed, request)
	f.expectReport(status.Failures, harness.SecretName(0), migrator.FailureWouldMutate, "data.injected")
	f.expectReport(status.Findings, harness.SecretName(1), migrator.FindingMutated, "labels")

	request.Mutation = migrator.MutationAllow
	f.expectReport(f.run(migrator.ReasonObjectsFailed, request).Failures, harness.SecretName(0), migrator.FailureBackupFailed, "no Backup")
}

func TestAWebhookThatIsInstalledDuringTheRun(t *testing.T) {
	f := setUp(t)
	w, last := f.staleWidgets(harness.Widgets{}, 3), harness.WidgetName(2)
	f.options.MaxInFlight = 1
	wait := f.during(requestFor(w.GVR("")), func() {
		f.mutate(w.GVR(""), "default", last, `[{"op":"replace","path":"/spec/size","value":7}]`)
		// The second reading begins only after the first has been taken in.
		var readings atomic.Int32
		f.proxy.SetHook(func(r *http.Request) harness.Fault {
			if isListOf(r, "mutatingwebhookconfigurations") {
				readings.Add(1)
			}
			return nil
		})
		f.Eventually(func(context.Context) error {
			if readings.Load() < 2 {
				return errors.New("the webhooks have not been listed again")
			}
			return nil
		})
	})
	f.expectReport(f.expect(migrator.ReasonObjectsFailed, wait).Failures, last, migrator.FailureWouldMutate, "spec.size")
	f.expectForms(w, 1, 2)
}

func TestDryRunNamesPrunedFields(t *testing.T) {
	for _, byWebhook := range []bool{false, true} {
		t.Run(fmt.Sprint("webhook=", byWebhook), func(t *testing.T) {
			f := setUp(t)
			w := harness.Widgets{Edit: func(crd *apiextensionsv1.CustomResourceDefinition) {
				fields := crd.Spec.Versions[1].Schema.OpenAPIV3Schema.Properties["spec"].Properties
				delete(fields, "color")
				if byWebhook {
					fields["width"] = fields["size"]
					delete(fields, "size")
				}
			}}
			if byWebhook {
				w.Conversion = f.StartConversionWebhook(renameSize).Conversion
			}
			w = f.InstallWidgets(w)
			f.SeedWidgets(w, "default", 2)
			f.patch(w.GVR("v1"), "default", harness.WidgetName(1), `{"spec":{"color":null}}`)
			f.SetStorageVersion(w, "v2")
			request := requestFor(w.GVR(""))
			f.expectReport(f.run(migrator.ReasonObjectsFailed, request).Failures, harness.WidgetName(0), migrator.FailureWouldPrune, "would drop spec.color")
			f.expectForms(w, 1, 1)
			before := f.Stored(w.Prefix())
			request.DryRun, request.Pruning = true, migrator.PruningAllow

			status := f.run(migrator.ReasonDryRunPassed, request)
			f.expectReport(status.Findings, harness.WidgetName(0), migrator.FindingPruned, "drops spec.color")
			if status.Counts.Pruned != 1 || status.Counts.Mutated != 0 || status.Assurance != "" {
				t.Errorf("status = %+v", status)
			}
			if after := f.Stored(w.Prefix()); fmt.Sprint(after) != fmt.Sprint(before) {
				t.Errorf("a dry run changed etcd from %v to %v", before, after)
			}
			f.expectStoredVersions(w, "v1", "v2")
		})
	}
}

// renameSize moves a field, which must not be taken for pruning.
func renameSize(object *unstructured.Unstructured, toAPIVersion string) error {
	from, to := "size", "width"
	if toAPIVersion[len(toAPIVersion)-1] == '1' {
		from, to = to, from
	}
	size, found, err := unstructured.NestedInt64(object.Object, "spec", from)
	if !found || err != nil {
		return err
	}
	unstructured.RemoveNestedField(object.Object, "spec", from)
	return unstructured.SetNestedField(object.Object, size, "spec", to)
}

func TestAdmissionThatIsLoadedFromFiles(t *testing.T) {
	manifests := t.TempDir()
	config := filepath.Join(t.TempDir(), "admission.yaml")
	for path, text := range map[string]string{
		config: `---
{apiVersion: apiserver.config.k8s.io/v1, kind: AdmissionConfiguration, plugins: [{name: MutatingAdmissionPolicy,
 configuration: {apiVersion: apiserver.config.k8s.io/v1, kind: MutatingAdmissionPolicyConfiguration, staticManifestsDir: ` + manifests + `}}]}`,
		filepath.Join(manifests, "policy.yaml"): `
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata: {name: inject.static.k8s.io}
spec:
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [secrets]}]
  mutations:
  - patchType: JSONPatch
    jsonPatch: {expression: '[JSONPatch{op: "add", path: "/data/injected", value: "eA=="}]'}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata: {name: inject.static.k8s.io}
spec: {policyName: inject.static.k8s.io}`,
	} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	f := setUpAlone(t, harness.Options{NoAudit: true, APIServerFlags: []string{"--admission-control-config-file=" + config}})
	f.SeedSecrets("default", 30, 16)
	before, request := f.Snapshot(harness.Secrets), requestFor(harness.Secrets)

	request.DryRun, request.Mutation = true, migrator.MutationAllow
	f.expectReport(f.run(migrator.ReasonDryRunPassed, request).Findings, harness.SecretName(0), migrator.FindingMutated, "data.injected")
	request.DryRun, request.Mutation = false, migrator.MutationAuto
	f.expectReport(f.run(migrator.ReasonObjectsFailed, request).Failures, harness.SecretName(0), migrator.FailureWouldMutate, "data.injected")
	f.expectUnchanged(before, f.Snapshot(harness.Secrets))
}
