package keys

import (
	"slices"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/svm-controller/svm-controller/test/harness"
)

func TestWildcard(t *testing.T) {
	t.Parallel()
	everything := harness.Encrypt([]string{"*.*"}, harness.AESCBC("k1"))
	h := harness.New(t, harness.Options{Encryption: everything})
	h.Apply(`---
{apiVersion: v1, kind: Node, metadata: {name: a}}
---
{apiVersion: v1, kind: Endpoints, metadata: {name: a, namespace: default}}
---
{apiVersion: v1, kind: Service, metadata: {name: b, namespace: default}, spec: {type: NodePort, ports: [{port: 80}]}}
---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: a, namespace: default}, spec: {rules: [{host: example.com}]}}
---
apiVersion: v1
kind: ReplicationController
metadata: {name: a, namespace: default}
spec: {template: {metadata: {labels: {a: a}}, spec: {containers: [{name: a, image: a}]}}}`)
	w := h.InstallWidgets(harness.Widgets{})
	h.SeedWidgets(w, "default", 1)
	h.UpdateCRD(w.Name(), func(crd *apiextensionsv1.CustomResourceDefinition) {
		for i := range crd.Spec.Versions {
			crd.Spec.Versions[i].Served = false
		}
	})
	const orphan = "/registry/podsecuritypolicy/removed-long-ago"
	_, err := h.Etcd.Put(t.Context(), orphan, "k8s:enc:aescbc:v1:k0:ciphertext")
	h.Must(err)
	file := h.WriteFile("*.yaml", []byte(everything))

	report := verify(t, h, h.Config, notSafe, "--encryption-config", file, "--etcd-servers", h.EtcdURL)
	if !slices.Equal(report.StalePaths, []string{orphan}) || len(report.Reasons) != 1 {
		t.Errorf("stale paths %v, for the reasons %q", report.StalePaths, report.Reasons)
	}
	counts := stored(report)
	for _, irregular := range []string{"nodes", "endpoints", "services", "ingresses.networking.k8s.io", "replicationcontrollers", "apiservices.apiregistration.k8s.io"} {
		if counts[irregular+" aescbc:k1"] == 0 {
			t.Errorf("no %s were found in etcd: %v", irregular, counts)
		}
	}
	report = verify(t, h, h.Config, unknown, "--encryption-config", file)
	expectMention(t, report, "ranges/servicenodeports")
	expectMention(t, report, w.Name()+" (its CRD serves no version)")
	expectMention(t, verify(t, h, h.Config, safe, "nodes", "--key", "k1", "--etcd-servers", h.EtcdURL), orphan)
	expectMention(t, verify(t, h, h.Config, unknown, "ingresses", "--etcd-servers", h.EtcdURL), "cannot be seen")

	other := harness.New(t, harness.Options{NoAudit: true})
	t.Run("another cluster's etcd is refused", func(t *testing.T) {
		other := other.For(t)
		for _, resource := range []string{"namespaces", "secrets"} {
			expectMention(t, verify(t, other, other.Config, unknown, resource, "--key", "k1", "--etcd-servers", h.EtcdURL), "--etcd-servers")
		}
	})
	t.Run("also where its names and revisions coincide", func(t *testing.T) {
		h, other := h.For(t), other.For(t)
		other.Servers[0].Stop()
		advanceTo(t, h, other.Revision())
		// The first of each list is what is looked for in etcd. Nothing renews this Lease, so its revision stays.
		h.Apply(`{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: a, namespace: kube-system, labels: {apiserver.kubernetes.io/identity: kube-apiserver}}}`)
		h.SeedSecrets("team", 1, 16)
		for _, object := range []harness.StoredObject{h.Stored("/registry/leases/kube-system/")[0], h.Stored(harness.SecretsPrefix)[0]} {
			advanceTo(t, other, object.ModRevision-1)
			_, err := other.Etcd.Put(t.Context(), object.Key, "k8s:enc:aescbc:v1:k1:"+strings.Repeat("x", 64))
			h.Must(err)
		}
		advanceTo(t, other, h.Revision()+100)
		for _, subject := range [][]string{{"secrets", "--key", "k1"}, {"secrets", "--encryption-config", file}} {
			expectMention(t, verify(t, h, h.Config, unknown, append(subject, "--etcd-servers", other.EtcdURL)...), "etcd does not hold")
		}
		verify(t, h, h.Config, safe, "secrets", "--key", "k1", "--etcd-servers", h.EtcdURL)
	})
}

// advanceTo raises the revision of a cluster's etcd to at least this one.
func advanceTo(t *testing.T, h *harness.T, revision int64) {
	for range revision - h.Revision() {
		_, err := h.Etcd.Put(t.Context(), "filler", "")
		h.Must(err)
	}
}
