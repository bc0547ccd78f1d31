package keys

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/svm-controller/svm-controller/internal/migrate/svmclient"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

// On servers with one counter for all resources, a migration's count ends while the other still reads old values.
func TestLongMainPathMigrationsDoNotDrownEachOthersProof(t *testing.T) {
	t.Parallel()
	const objects = harness.SlowObjects
	resources, old := []string{"secrets", "serviceaccounts"}, harness.AESCBC("k1")
	h := harness.New(t, harness.Options{Encryption: harness.Encrypt(resources, old), NoAudit: true})
	h.Install()
	h.SeedSecrets("team", objects/10, 16)
	var accounts strings.Builder
	for i := range objects {
		fmt.Fprintf(&accounts, "---\n{apiVersion: v1, kind: ServiceAccount, metadata: {name: a%d, namespace: team}}\n", i)
	}
	h.Apply(accounts.String())
	h.RotateKeys(harness.Encrypt(resources, harness.AESCBC("k2"), old))
	h.StartController()

	submit := func(resource string, maxQPS int32) string {
		spec := harness.SpecFor(corev1.SchemeGroupVersion.WithResource(resource), "team")
		spec.Encryption, spec.MaxQPS = &svmv1.Encryption{KeyName: "k2"}, maxQPS
		return h.Submit(spec)
	}
	slow := submit("serviceaccounts", 1)
	h.WaitPhase(slow, svmv1.PhaseRunning)
	// The second either ends beside the first, or waits for it.
	fast := submit("secrets", 0)
	h.WaitFor(fast, func(m *harness.Migration) bool {
		reason, _ := svmclient.State(m.Status)
		return m.Status.Phase == svmv1.PhaseSucceeded || reason == svmv1.ReasonQueued
	})
	h.WaitPhase(slow, svmv1.PhaseRunning)
	h.SetMaxQPS(slow, 0)
	for _, name := range []string{fast, slow} {
		status := h.WaitPhase(name, svmv1.PhaseSucceeded).Status
		expectAssurance(t, []svmv1.StorageVersionMigrationStatus{status}, svmv1.AssuranceVerified, "")
	}
	h.ExpectStored(harness.SecretsPrefix, map[string]int{"k2": objects / 10})
	h.ExpectStored("/registry/serviceaccounts/team/", map[string]int{"k2": objects})
}
