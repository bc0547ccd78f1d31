package keys

import (
	"context"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

const (
	secretCount = 130 // More than one page of a list.
	needleName  = "team/needle"
)

// haystack is a cluster whose Secrets are all under k2, but for one that can be put back under k1.
type haystack struct {
	*harness.Cluster
	oldValue string
}

func (s haystack) plantNeedle(t *testing.T) *harness.T {
	h := s.For(t)
	_, err := h.Etcd.Put(t.Context(), harness.SecretsPrefix+needleName, s.oldValue)
	h.Must(err)
	return h
}

func newHaystack(t *testing.T) haystack {
	h := harness.New(t, harness.Options{Encryption: harness.EncryptSecrets("k1")})
	h.EnsureNamespace("team")
	h.Kubectl("create", "secret", "generic", "needle", "-n", "team", "--from-literal=password=hunter2")
	old, err := h.Etcd.Get(t.Context(), harness.SecretsPrefix+needleName)
	h.Must(err)
	h.RotateKeys(harness.EncryptSecrets("k2", "k1"))
	h.SeedSecrets("team", secretCount-1, 16)
	return haystack{Cluster: h.Cluster, oldValue: string(old.Kvs[0].Value)}
}

// The subtests share the servers' counters, so they run one at a time.
func TestMainPathOneStaleSecret(t *testing.T) {
	t.Parallel()
	s := newHaystack(t)
	for _, test := range []struct {
		name string
		run  func(*testing.T, *harness.T)
	}{
		{"is named through the API", namedThroughAPI},
		{"is not hidden by other readers", notHiddenByReaders},
		{"is not hidden by a lost connection", notHiddenByLostConnection},
		{"is migrated and counted through passing errors", countedThroughErrors},
		{"is found in etcd over TLS", foundOverTLS},
		{"is the only write with etcd", onlyWriteWithEtcd},
		{"is migrated without access to the servers", migratedWithoutAccess},
		{"is not overlooked in the wrong part of etcd", notOverlookedInWrongPlace},
		{"is not safe beside a server with a slow clock", serverWithASlowClock},
		{"is not safe to forget once undecryptable", undecryptable},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, s.plantNeedle(t)) })
	}
}

func namedThroughAPI(t *testing.T, h *harness.T) {
	var unwanted atomic.Int64
	proxy := h.StartProxy(func(r *http.Request) harness.Fault {
		if r.Method != http.MethodGet || strings.Contains(r.URL.Path, "/secrets") && !strings.Contains(r.Header.Get("Accept"), "as=PartialObjectMetadata") {
			unwanted.Add(1)
		}
		return nil
	})
	report := verify(t, h, harness.Via(proxy.URL, h.Config), notSafe, "secrets", "--key", "k2")
	if diff := cmp.Diff(map[string]int{"secrets aescbc:k1": 1, "secrets aescbc:k2": secretCount - 1}, stored(report)); diff != "" {
		t.Error(diff)
	}
	if names := report.Resources[0].StaleObjects; !slices.Equal(names, []string{needleName}) {
		t.Errorf("named %v", names)
	}
	if n := unwanted.Load(); n > 0 {
		t.Errorf("%d requests were writes, or asked for a Secret's data", n)
	}
}

func notHiddenByReaders(t *testing.T, h *harness.T) {
	keepReading(t, h, "team", harness.SecretName(1))
	if result := h.Plugin("verify", "secrets", "--key", "k2"); result.ExitCode != notSafe && result.ExitCode != unknown {
		t.Errorf("got %s", result)
	}
}

func notHiddenByLostConnection(t *testing.T, h *harness.T) {
	proxy := h.StartProxy(func(r *http.Request) harness.Fault {
		if strings.HasSuffix(r.URL.Path, "/secrets/needle") {
			return harness.Cut()
		}
		return nil
	})
	verify(t, h, harness.Via(proxy.URL, h.Config), unknown, "secrets", "--key", "k2")
}

func countedThroughErrors(t *testing.T, h *harness.T) {
	var reads atomic.Int64
	proxy := h.StartProxy(func(r *http.Request) harness.Fault {
		if r.Method != http.MethodGet || !strings.Contains(r.URL.Path, "/secrets/") {
			return nil
		}
		return map[int64]harness.Fault{
			5: harness.Fail(http.StatusInternalServerError), 30: harness.Fail(http.StatusServiceUnavailable), 90: harness.Cut(), 160: harness.Truncate(),
		}[reads.Add(1)]
	})
	expectAssurance(t, migrate(t, h, harness.Via(proxy.URL, h.Config), "secrets", "--key", "k2"), svmv1.AssuranceVerified, "read counters")
	h.ExpectStored(harness.SecretsPrefix, map[string]int{"k2": secretCount})
}

func onlyWriteWithEtcd(t *testing.T, h *harness.T) {
	report := verify(t, h, h.Config, notSafe, "secrets", "--key", "k2", "--etcd-servers", h.EtcdURL)
	if names := report.Resources[0].StaleObjects; !slices.Equal(names, []string{needleName}) {
		t.Errorf("named %v", names)
	}
	// The few writes that find the key, and that test its name, are each read and dry-run first.
	var writes, requests atomic.Int64
	proxy := h.StartProxy(func(r *http.Request) harness.Fault {
		if strings.Contains(r.URL.Path, "/secrets/") {
			requests.Add(1)
			if harness.IsWrite(r) {
				writes.Add(1)
			}
		}
		return nil
	})
	migrations := migrate(t, h, harness.Via(proxy.URL, h.Config), "secrets", "--etcd-servers", h.EtcdURL)
	expectAssurance(t, migrations, svmv1.AssuranceVerified, "in etcd")
	h.ExpectStored(harness.SecretsPrefix, map[string]int{"k2": secretCount})
	if counts := migrations[0].Counts; counts.Rewritten != 1 || counts.Total != secretCount || writes.Load() > secretCount/2 || requests.Load() > 3*secretCount/2 {
		t.Errorf("%d writes among %d requests to Secrets, with the counts %+v", writes.Load(), requests.Load(), counts)
	}
	verify(t, h, h.Config, safe, "secrets", "--key", "k2", "--etcd-servers", h.EtcdURL)
	verify(t, h, h.Config, safe, "secrets", "--key", "k2")
}

func migratedWithoutAccess(t *testing.T, h *harness.T) {
	h.Kubectl("create", "clusterrole", "secrets-only", "--verb=get,list,patch", "--resource=secrets")
	h.Kubectl("create", "clusterrolebinding", "secrets-only", "--clusterrole=secrets-only", "--user=limited")
	limited := h.UserConfig("limited")
	harness.Expect(t, h.PluginAs(limited, "migrate", "secrets"), notSafe, "/metrics", "--min-assurance=Assumed")
	expectAssurance(t, migrate(t, h, limited, "secrets", "--key", "k2", "--min-assurance=Assumed"), svmv1.AssuranceAssumed, "/metrics")
	h.ExpectStored(harness.SecretsPrefix, map[string]int{"k2": secretCount})
	expectMention(t, verify(t, h, limited, unknown, "secrets", "--key", "k2"), "/metrics")

	h.Kubectl("create", "clusterrolebinding", "metrics", "--clusterrole=system:monitoring", "--user=limited")
	h.Eventually(func(ctx context.Context) error {
		_, err := h.Cluster.Kubectl(ctx, "auth", "can-i", "get", "/metrics", "--as=limited")
		return err
	})
	expectMention(t, verify(t, h, limited, unknown, "secrets", "--key", "k2"), "Leases")
}

func notOverlookedInWrongPlace(t *testing.T, h *harness.T) {
	for _, prefix := range []string{"/", "/other", "/registry/secrets"} {
		expectMention(t, verify(t, h, h.Config, unknown, "secrets", "--key", "k2", "--etcd-servers", h.EtcdURL, "--etcd-prefix", prefix), "--etcd-prefix")
	}
	// An empty resource proves nothing about a place either.
	verify(t, h, h.Config, unknown, "podtemplates", "--etcd-servers", h.EtcdURL, "--etcd-prefix", "/other")

	migrations := migrate(t, h, h.Config, "secrets", "--etcd-servers", h.EtcdURL, "--etcd-prefix", "/other")
	expectAssurance(t, migrations, svmv1.AssuranceAgreed, "etcd could not be used")
	h.ExpectStored(harness.SecretsPrefix, map[string]int{"k2": secretCount})
}

func undecryptable(t *testing.T, h *harness.T) {
	_, err := h.Etcd.Put(t.Context(), harness.SecretsPrefix+needleName, "k8s:enc:aescbc:v1:lost:0123456789abcdef0123456789abcdef")
	h.Must(err)
	expectMention(t, verify(t, h, h.Config, unknown, "secrets", "--key", "k2"), "needle")
}

func TestVerifyRefusesBadInput(t *testing.T) {
	t.Parallel()
	binary, err := harness.PluginBinary()
	if err != nil {
		t.Fatal(err)
	}
	for want, args := range map[string][]string{
		"say what to verify": {"--key", "k2"},
		"name the new key":   {"secrets"},
		"--key is empty":     {"secrets", "--key="},
		"no such file":       {"--encryption-config", "absent.yaml"},
		"is not a URL":       {"secrets", "--etcd-servers", "etcd"},
		"go together":        {"secrets", "--etcd-servers", "https://127.0.0.1:1", "--etcd-certfile", "client.crt"},
	} {
		command := exec.CommandContext(t.Context(), binary, append([]string{"verify", "--kubeconfig", os.DevNull}, args...)...)
		output, _ := command.CombinedOutput()
		if command.ProcessState.ExitCode() != badInput || !strings.Contains(string(output), want) {
			t.Errorf("verify %v: want exit code 2 and %q, got %s: %s", args, want, command.ProcessState, output)
		}
	}
}
