package harness

import (
	"context"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

// Install wraps [Cluster.Install].
func (h *T) Install() {
	h.tb.Helper()
	h.Must(h.Cluster.Install(h.tb.Context()))
}

// RotateKeys wraps [Cluster.RotateKeys].
func (h *T) RotateKeys(encryption string) {
	h.tb.Helper()
	h.Must(h.Cluster.RotateKeys(h.tb.Context(), encryption))
}

// Kubectl wraps [Cluster.Kubectl].
func (h *T) Kubectl(args ...string) string {
	h.tb.Helper()
	return must(h.Cluster.Kubectl(h.tb.Context(), args...))(h)
}

// WriteFile wraps [Cluster.WriteFile].
func (h *T) WriteFile(pattern string, content []byte) string {
	h.tb.Helper()
	return must(h.Cluster.WriteFile(pattern, content))(h)
}

// WriteKubeconfig wraps [Cluster.WriteKubeconfig].
func (h *T) WriteKubeconfig(config *rest.Config) string {
	h.tb.Helper()
	return must(h.Cluster.WriteKubeconfig(config))(h)
}

// ServiceAccountConfig wraps [Cluster.ServiceAccountConfig].
func (h *T) ServiceAccountConfig(namespace, name string) *rest.Config {
	h.tb.Helper()
	return must(h.Cluster.ServiceAccountConfig(h.tb.Context(), namespace, name))(h)
}

// ControllerConfig wraps [Cluster.ControllerConfig].
func (h *T) ControllerConfig() *rest.Config {
	h.tb.Helper()
	return must(h.Cluster.ControllerConfig(h.tb.Context()))(h)
}

// Audit wraps [Cluster.Audit].
func (h *T) Audit(user string) []AuditEntry {
	h.tb.Helper()
	return must(h.Cluster.Audit(user))(h)
}

// Stored wraps [Cluster.Stored].
func (h *T) Stored(prefix string) []StoredObject {
	h.tb.Helper()
	return must(h.Cluster.Stored(h.tb.Context(), prefix))(h)
}

// Forms wraps [Cluster.Forms].
func (h *T) Forms(prefix string) map[string]int {
	h.tb.Helper()
	return must(h.Cluster.Forms(h.tb.Context(), prefix))(h)
}

// ExpectStored wraps [Cluster.ExpectStored].
func (h *T) ExpectStored(prefix string, want map[string]int) {
	h.tb.Helper()
	h.Must(h.Cluster.ExpectStored(h.tb.Context(), prefix, want))
}

// Revision wraps [Cluster.Revision].
func (h *T) Revision() int64 {
	h.tb.Helper()
	return must(h.Cluster.Revision(h.tb.Context()))(h)
}

// Alarms wraps [Cluster.Alarms].
func (h *T) Alarms() []string {
	h.tb.Helper()
	return must(h.Cluster.Alarms(h.tb.Context()))(h)
}

// EnsureNamespace wraps [Cluster.EnsureNamespace].
func (h *T) EnsureNamespace(name string) {
	h.tb.Helper()
	h.Must(h.Cluster.EnsureNamespace(h.tb.Context(), name))
}

// SeedSecrets wraps [Cluster.SeedSecrets].
func (h *T) SeedSecrets(namespace string, n, size int) {
	h.tb.Helper()
	h.Must(h.Cluster.SeedSecrets(h.tb.Context(), namespace, n, size))
}

// Snapshot wraps [Cluster.Snapshot].
func (h *T) Snapshot(resource schema.GroupVersionResource) Snapshot {
	h.tb.Helper()
	return must(h.Cluster.Snapshot(h.tb.Context(), resource))(h)
}

// InstallWidgets wraps [Cluster.InstallWidgets].
func (h *T) InstallWidgets(w Widgets) Widgets {
	h.tb.Helper()
	return must(h.Cluster.InstallWidgets(h.tb.Context(), w))(h)
}

// SeedWidgets wraps [Cluster.SeedWidgets].
func (h *T) SeedWidgets(w Widgets, namespace string, n int) {
	h.tb.Helper()
	h.Must(h.Cluster.SeedWidgets(h.tb.Context(), w, namespace, n))
}

// SetStorageVersion wraps [Cluster.SetStorageVersion].
func (h *T) SetStorageVersion(w Widgets, version string) {
	h.tb.Helper()
	h.Must(h.Cluster.SetStorageVersion(h.tb.Context(), w, version))
}

// CRD wraps [Cluster.CRD].
func (h *T) CRD(name string) *apiextensionsv1.CustomResourceDefinition {
	h.tb.Helper()
	return must(h.Cluster.CRD(h.tb.Context(), name))(h)
}

// UpdateCRD wraps [Cluster.UpdateCRD].
func (h *T) UpdateCRD(name string, edit func(*apiextensionsv1.CustomResourceDefinition)) {
	h.tb.Helper()
	h.Must(h.Cluster.UpdateCRD(h.tb.Context(), name, edit))
}

// StartProxy wraps [Cluster.StartProxy].
func (h *T) StartProxy(hook Hook) *Proxy {
	h.tb.Helper()
	return must(h.Cluster.StartProxy(hook))(h)
}

// StartBalancer wraps [Cluster.StartBalancer].
func (h *T) StartBalancer(servers ...*APIServer) *Balancer {
	h.tb.Helper()
	return must(h.Cluster.StartBalancer(servers...))(h)
}

// StartConversionWebhook wraps [Cluster.StartConversionWebhook].
func (h *T) StartConversionWebhook(convert Convert) *ConversionWebhook {
	h.tb.Helper()
	return must(h.Cluster.StartConversionWebhook(convert))(h)
}

// StartController wraps [Cluster.StartController].
func (h *T) StartController(flags ...string) *Process {
	h.tb.Helper()
	return h.Adopt(h.Cluster.StartController(h.tb.Context(), flags...))
}

// StartControllerAs wraps [Cluster.StartControllerAs].
func (h *T) StartControllerAs(config *rest.Config, flags ...string) *Process {
	h.tb.Helper()
	return h.Adopt(h.Cluster.StartControllerAs(config, flags...))
}

// StartPlugin wraps [Cluster.StartPlugin].
func (h *T) StartPlugin(config *rest.Config, args ...string) *Process {
	h.tb.Helper()
	return h.Adopt(h.Cluster.StartPlugin(config, args...))
}

// Plugin runs kubectl-svm to its end as the admin.
func (h *T) Plugin(args ...string) Result {
	h.tb.Helper()
	return h.PluginAs(h.Config, args...)
}

// PluginAs runs kubectl-svm to its end with other credentials, or by way of a proxy.
func (h *T) PluginAs(config *rest.Config, args ...string) Result {
	h.tb.Helper()
	return h.Wait(h.StartPlugin(config, args...))
}

// StartAdmissionWebhook wraps [Cluster.StartAdmissionWebhook], and removes the webhook after the test.
func (h *T) StartAdmissionWebhook(admission Admission) *AdmissionWebhook {
	h.tb.Helper()
	hook := must(h.Cluster.StartAdmissionWebhook(h.tb.Context(), admission))(h)
	h.tb.Cleanup(func() {
		if err := hook.Remove(context.Background()); err != nil && !apierrors.IsNotFound(err) {
			h.tb.Log(err)
		}
	})
	return hook
}

// Apply applies YAML or JSON manifests with kubectl, as the admin.
func (h *T) Apply(manifests string) {
	h.tb.Helper()
	h.Kubectl("apply", "-f", h.WriteFile("manifests-*.yaml", []byte(manifests)))
}
