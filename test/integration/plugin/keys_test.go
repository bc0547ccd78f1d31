package plugin

import (
	"strings"
	"testing"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

func TestMainPathEncryptionConfigChoosesResourcesAndKey(t *testing.T) {
	t.Parallel()
	resources, old, next := []string{"secrets", "configmaps"}, harness.AESCBC("k1"), harness.AESGCM("k2")
	h := harness.New(t, harness.Options{Encryption: harness.Encrypt(resources, old), NoAudit: true})
	h.SeedSecrets("team", 10, 64)
	rotated := harness.Encrypt(append(resources, "absents.example.com"), next, old)
	file := h.WriteFile("encryption-*.yaml", []byte(rotated))

	h.RotateKeys(rotated)
	result := expect(t, h.Plugin("migrate", "--encryption-config", file, "-o", "json"), 0, "absents.example.com (not served by the API)")
	got := harness.Decode[migrations](t, result).Migrations
	if len(got) != 2 || got[0].Assurance != svmv1.AssuranceVerified || got[1].Assurance != svmv1.AssuranceVerified {
		t.Error(result)
	}
	if strings.Contains(result.String(), next.Secret()) {
		t.Error("the key is in the output")
	}
	h.ExpectStored(harness.SecretsPrefix, map[string]int{"k2": 10})
	if left := h.Forms("/registry/configmaps/")["k1"]; left > 0 {
		t.Errorf("%d ConfigMaps are under the old key", left)
	}
	expect(t, h.Plugin("status"), 0, "Keys written since their start", "k2")
	expect(t, h.Plugin("migrate", "secrets", "--key=k2", "--etcd-servers", h.EtcdURL), 0, "Verified", "etcd")
}
