// Package keys tests key rotation and kubectl svm verify against real API servers.
package keys

import (
	"encoding/json"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	verifycmd "github.com/svm-controller/svm-controller/internal/cli/verify"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

const (
	safe, notSafe, badInput, unknown = 0, 1, 2, 3
)

// verify runs kubectl svm verify, and ends the test unless it exits with the wanted code.
func verify(t *testing.T, h *harness.T, config *rest.Config, want int, args ...string) verifycmd.Output {
	t.Helper()
	result := h.PluginAs(config, append([]string{"verify", "-o", "json"}, args...)...)
	var report verifycmd.Output
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil || result.ExitCode != want {
		t.Fatalf("verify %v: want exit code %d and a report, got %s", args, want, result)
	}
	return report
}

// migrate runs kubectl svm migrate to success.
func migrate(t *testing.T, h *harness.T, config *rest.Config, args ...string) []svmv1.StorageVersionMigrationStatus {
	t.Helper()
	return succeeded(t, h.PluginAs(config, append([]string{"migrate", "-o", "json"}, args...)...))
}

func succeeded(t *testing.T, result harness.Result) []svmv1.StorageVersionMigrationStatus {
	t.Helper()
	var output struct {
		Migrations []svmv1.StorageVersionMigrationStatus `json:"migrations"`
	}
	if err := json.Unmarshal([]byte(result.Stdout), &output); err != nil || result.ExitCode != 0 || len(output.Migrations) == 0 {
		t.Fatalf("migrate: want success, got %s", result)
	}
	return output.Migrations
}

func expectAssurance(t *testing.T, migrations []svmv1.StorageVersionMigrationStatus, want svmv1.Assurance, reason string) {
	t.Helper()
	for _, status := range migrations {
		if status.Assurance != want || !strings.Contains(status.AssuranceMessage, reason) {
			t.Errorf("assurance is %s (%s), want %s (%s)", status.Assurance, status.AssuranceMessage, want, reason)
		}
	}
}

// stored returns a report's counts by resource and form, such as "secrets aescbc:k1".
func stored(report verifycmd.Output) map[string]int {
	counts := map[string]int{}
	for _, finding := range report.Resources {
		for _, form := range finding.Stored {
			counts[strings.TrimSpace(finding.Resource+" "+strings.TrimSuffix(form.Provider+":"+form.Name, ":")+" "+form.APIVersion)] = form.Objects
		}
	}
	return counts
}

func expectMention(t *testing.T, report verifycmd.Output, text string) {
	t.Helper()
	if encoded, err := json.Marshal(report); err != nil || !strings.Contains(string(encoded), text) {
		t.Errorf("the report does not mention %q: %s", text, encoded)
	}
}

// keepReading is another client, which reads a Secret over and over until the test ends.
func keepReading(t *testing.T, h *harness.T, namespace, name string) {
	var reader sync.WaitGroup
	t.Cleanup(reader.Wait)
	reader.Go(func() {
		for pause := time.Tick(20 * time.Millisecond); t.Context().Err() == nil; <-pause {
			_, _ = h.Kube.CoreV1().Secrets(namespace).Get(t.Context(), name, metav1.GetOptions{})
		}
	})
}

// rules joins the rules of several EncryptionConfigurations.
func rules(files ...string) string {
	joined := files[0]
	for _, file := range files[1:] {
		_, rule, _ := strings.Cut(file, "\nresources:\n")
		joined += rule
	}
	return joined
}
