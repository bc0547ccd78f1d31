package keys

import (
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/test/harness"
)

func TestNoNameChangesWhatBecomesOfAnObject(t *testing.T) {
	t.Parallel()
	resources := []string{"secrets", "roles.rbac.authorization.k8s.io"}
	h := harness.New(t, harness.Options{NoAudit: true, Encryption: harness.Encrypt(resources, harness.AESCBC("k1"))})
	h.SeedSecrets("team", 5, 16)
	names := []string{"a\x00b", "a b?c#d", "\u202e\x1b[2J"}
	for _, name := range names {
		_, err := h.Kube.RbacV1().Roles("team").Create(t.Context(), &rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		h.Must(err)
	}
	h.Servers[0].Flags = []string{"--watch-cache=false"}
	h.RotateKeys(harness.Encrypt(resources, harness.AESCBC("k2"), harness.AESCBC("k1")))
	migrate(t, h, h.Config, "roles", "-n", "team")
	h.ExpectStored("/registry/roles/team/", map[string]int{"k2": len(names)})

	const unreadable = harness.SecretsPrefix + "team/cert-manager-webhook-ca"
	_, err := h.Etcd.Put(t.Context(), unreadable, "k8s:enc:aescbc:v1:lost:0123456789abcdef0123456789abcdef")
	h.Must(err)
	result := h.Plugin("migrate", "secrets", "--monitor-sync-timeout=20s", "-o", "json")
	if result.ExitCode != 1 || !strings.Contains(result.Stdout, `"reason": "Unreadable"`) {
		t.Errorf("got %s", result)
	}
	h.ExpectStored(harness.SecretsPrefix, map[string]int{"k2": 5, "lost": 1})
}
