package keys

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/test/harness"
)

func TestVerdictsAreEvidenceAndTheServersNameTheirFile(t *testing.T) {
	t.Parallel()
	file := harness.EncryptSecrets("k2", "k1")
	h := harness.New(t, harness.Options{NoAudit: true, Encryption: file})
	h.SeedSecrets("team", 7, 16)
	path, hash := h.Servers[0].EncryptionFile, fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(file)))
	cluster := h.Kubectl("get", "namespace", "kube-system", "-o=jsonpath={.metadata.uid}")
	next := h.WriteFile("next-*.yaml", []byte(harness.EncryptSecrets("k2")))
	crd, err := json.Marshal(h.InstallWidgets(harness.Widgets{}).CRD("v1"))
	h.Must(err)

	for counted, args := range map[string][]string{
		"7 objects of secrets, read through the API":  {"verify"},
		"7 objects of secrets, read in etcd":          {"verify", "secrets", "--key", "k2", "--etcd-servers", h.EtcdURL},
		"its secrets, compared with those of " + hash: {"check", "--encryption-config", next},
		"widgets.": {"check", "-f", h.WriteFile("crd-*.json", crd)},
	} {
		began := time.Now().Truncate(time.Second)
		result := h.Plugin(append(args, "-o", "json")...)
		var output struct {
			Audit printer.Audit `json:"audit"`
		}
		if err := json.Unmarshal([]byte(result.Stdout), &output); err != nil || result.ExitCode != safe || len(output.Audit.APIServers) != 1 {
			t.Fatalf("%v: %s", args, result)
		}
		audit, server := output.Audit, output.Audit.APIServers[0]
		at, err := time.Parse(time.RFC3339, audit.Time)
		if err != nil || at.Before(began) || audit.Cluster != cluster || audit.Version == "" || len(audit.NotSeen) == 0 || !strings.Contains(strings.Join(audit.Counted, "\n"), counted) ||
			server.ConfigHash != hash || server.EncryptionFile != path || server.StartTime == "" || server.CompactionInterval == "" {
			t.Errorf("%v: want cluster %s, file %s and %q, got %s", args, cluster, hash, counted, result.Stdout)
		}
	}
	if result := h.Plugin("status", "--verbose"); !strings.Contains(result.Stdout, path+" is loaded only at a start") {
		t.Errorf("status does not name the file: %s", result)
	}

	// An edit that the server has not loaded is not its file.
	h.Must(os.WriteFile(path, []byte(harness.EncryptSecrets("k2")), 0o600))
	if result := h.Plugin("verify"); result.ExitCode != badInput || !strings.Contains(result.Stderr, "no such file with their hash") {
		t.Errorf("with an edited file: %s", result)
	}
}
