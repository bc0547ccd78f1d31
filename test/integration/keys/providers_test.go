package keys

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

func TestLongMainPathEveryProvider(t *testing.T) {
	t.Parallel()
	rule := func(resource string, keys ...harness.Key) string { return harness.Encrypt([]string{resource}, keys...) }
	h := harness.New(t, harness.Options{Encryption: rules(
		rule("secrets", harness.AESCBC("k1")),
		rule("serviceaccounts", harness.AESGCM("g1")),
		rule("limitranges", harness.AESCBC("same")),
	)})
	h.SeedSecrets("team", 5, 16)
	h.Apply(`---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: a, namespace: team}}
---
{apiVersion: v1, kind: LimitRange, metadata: {name: a, namespace: team}}
---
{apiVersion: v1, kind: ResourceQuota, metadata: {name: a, namespace: team}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: a, namespace: team}}`)
	rotated := rules(
		rule("secrets", harness.Secretbox("k2"), harness.AESCBC("k1")),
		rule("serviceaccounts", harness.Identity(), harness.AESGCM("g1")),   // Off.
		rule("limitranges", harness.AESGCM("same"), harness.AESCBC("same")), // Only the provider changes.
		rule("resourcequotas", harness.AESGCM("on"), harness.Identity()),    // On.
	)
	h.RotateKeys(rotated)
	// The user's copy has another layout, and so another hash.
	file := h.WriteFile("*.yaml", []byte("# a copy\r\n"+strings.ReplaceAll(rotated, "\n", "\r\n")))

	before := map[string]int{"secrets aescbc:k1": 5, "serviceaccounts aesgcm:g1": 1, "limitranges aescbc:same": 1, "resourcequotas identity": 1}
	if diff := cmp.Diff(before, stored(verify(t, h, h.Config, notSafe, "--encryption-config", file))); diff != "" {
		t.Error(diff)
	}

	result := h.Plugin("migrate", "--encryption-config", file, "-o", "json")
	expectAssurance(t, succeeded(t, result), svmv1.AssuranceVerified, "")
	for resource, want := range map[string]string{"secrets": "secretbox:k2", "serviceaccounts": ":", "limitranges": "aesgcm:same", "resourcequotas": "aesgcm:on"} {
		for _, object := range h.Stored("/registry/" + resource + "/") {
			if got := object.Provider + ":" + object.KeyName; got != want {
				t.Errorf("%s is under %q, want %q", object.Key, got, want)
			}
		}
	}
	text := h.Plugin("verify", "--encryption-config", file)
	if text.ExitCode != safe || !strings.Contains(text.Stdout, "Safe: no object needs an old key") {
		t.Errorf("got %s", text)
	}
	if output := result.String() + text.String(); strings.Contains(output, harness.Secretbox("k2").Secret()) {
		t.Errorf("key material in the output: %s", output)
	}
	verify(t, h, h.Config, safe, "--encryption-config", file, "--etcd-servers", h.EtcdURL)

	t.Run("a resource that no rule covers is not under the key", func(t *testing.T) {
		h := h.For(t)
		verify(t, h, h.Config, notSafe, "roles", "--key", "k2")
	})
	t.Run("a file that leaves out an encrypted resource is not safe", func(t *testing.T) {
		h := h.For(t)
		partial := h.WriteFile("*.yaml", []byte(rule("secrets", harness.Secretbox("k2"))))
		expectMention(t, verify(t, h, h.Config, notSafe, "--encryption-config", partial, "--etcd-servers", h.EtcdURL), "limitranges")
	})
	t.Run("a run that names no key warns when it rewrites nothing", func(t *testing.T) {
		h := h.For(t)
		migrations := migrate(t, h, h.Config, "secrets")
		expectAssurance(t, migrations, svmv1.AssuranceAgreed, "")
		if warnings := migrations[0].Warnings; len(warnings) != 1 || !strings.Contains(warnings[0], "reload") {
			t.Errorf("warnings: %q", warnings)
		}
	})
	t.Run("etcd shows storage versions", func(t *testing.T) { storageVersions(t, h.For(t)) })
}

func storageVersions(t *testing.T, h *harness.T) {
	w := h.InstallWidgets(harness.Widgets{})
	h.SeedWidgets(w, "team", 3)
	h.SetStorageVersion(w, "v2")
	report := verify(t, h, h.Config, notSafe, w.Name(), "--etcd-servers", h.EtcdURL)
	if diff := cmp.Diff(map[string]int{w.Name() + " identity " + w.APIVersion("v1"): 3}, stored(report)); diff != "" {
		t.Error(diff)
	}
	expectAssurance(t, migrate(t, h, h.Config, w.Name(), "--settle-period=2s", "--etcd-servers", h.EtcdURL), svmv1.AssuranceVerified, "in etcd")
	h.ExpectStored(w.Prefix(), map[string]int{w.APIVersion("v2"): 3})
	verify(t, h, h.Config, safe, w.Name(), "roles", "--etcd-servers", h.EtcdURL)
}
