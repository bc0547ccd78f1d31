package plugin

import (
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

func TestMainPathACopyIsNoLessProtectedThanItsObject(t *testing.T) {
	t.Parallel()
	sealed := harness.Widgets{Group: "sealed.example.com", Edit: noColorInV2}
	h := harness.New(t, harness.Options{NoAudit: true, Encryption: harness.Encrypt([]string{sealed.Name()}, harness.AESCBC("k1"))})
	h.Install()
	h.InstallWidgets(sealed)
	h.SeedWidgets(sealed, "default", 2)
	h.UpdateCRD(sealed.Name(), harness.StoreAs("v2"))
	h.Kubectl("annotate", "crd", sealed.Name(), "svm.dev/pruning=Allow")
	open := staleWidgets(h, harness.Widgets{Edit: noColorInV2}, 1)
	const settle = "--settle-period=2s" // Encrypted bytes do not show when the new storage version is in use.
	h.StartController(settle)

	untouched := expectUntouched(t, h, sealed.Prefix())
	refused := h.WaitPhase(h.Submit(harness.SpecFor(sealed.GVR(""))), svmv1.PhaseFailed, svmv1.PhaseSucceeded)
	if failures := refused.Status.Failures; len(failures) != 2 || failures[0].Reason != "BackupFailed" || !strings.Contains(failures[0].Message, "Secrets are not encrypted") {
		t.Fatalf("status %+v", refused.Status)
	}
	expect(t, h.Plugin("migrate", sealed.Name(), settle), 1, "default folder", "--backup-dir")
	untouched()
	expect(t, h.Plugin("migrate", open.Name(), settle, allowPruning), 0)

	h.RotateKeys(harness.Encrypt([]string{sealed.Name(), "secrets"}, harness.AESCBC("k1"), harness.Identity()))
	expect(t, h.Plugin("migrate", sealed.Name(), settle, "--backup-namespace=vault"), 0, "Secrets in vault")
	if saved := h.Kubectl("get", "secrets", "-n", "vault", "-l", "svm.dev/backup", "-o", "go-template={{range .items}}{{base64decode .data.objects}}{{end}}"); strings.Count(saved, `"color":"blue"`) != 2 {
		t.Errorf("the copies are %s", saved)
	}
	secrets, err := h.Etcd.Get(t.Context(), harness.SecretsPrefix, clientv3.WithPrefix())
	h.Must(err)
	for _, stored := range secrets.Kvs {
		if strings.Contains(string(stored.Value), "blue") {
			t.Errorf("%s holds a copy in plain text", stored.Key)
		}
	}
}
