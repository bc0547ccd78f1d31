package controller_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

func TestMainPathTheReadmesRequestGivesItsStatus(t *testing.T) {
	t.Parallel()
	blocks := harness.CodeBlocks(t, "README.md", "yaml")
	h := harness.New(t, harness.Options{Encryption: harness.EncryptSecrets("k1"), NoAudit: true})
	var request, printed svmv1.StorageVersionMigration
	h.Must(yaml.UnmarshalStrict([]byte(blocks[0]), &request))
	h.Must(yaml.UnmarshalStrict([]byte(blocks[1]), &printed))
	h.Install()
	h.SeedSecrets("team", 100, 16)
	h.RotateKeys(harness.EncryptSecrets("k2", "k1"))
	h.StartController()

	h.Apply(blocks[0])

	status := h.WaitPhase(request.Name, svmv1.PhaseSucceeded).Status
	shown := svmv1.StorageVersionMigrationStatus{
		Phase:     status.Phase,
		Progress:  status.Progress,
		Counts:    status.Counts,
		Assurance: status.Assurance,
	}
	if diff := cmp.Diff(printed.Status, shown); diff != "" {
		t.Errorf("the status is not the README's:\n%s", diff)
	}
	h.ExpectStored(harness.SecretsPrefix, map[string]int{"k2": 100})
}
