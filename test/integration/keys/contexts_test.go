package keys

import (
	"encoding/json"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/svm-controller/svm-controller/test/harness"
)

func TestSeveralContexts(t *testing.T) {
	t.Parallel()
	done := harness.New(t, harness.Options{NoAudit: true, Encryption: harness.EncryptSecrets("k2", "k1")})
	behind := harness.New(t, harness.Options{NoAudit: true, Encryption: harness.EncryptSecrets("k1")})
	done.SeedSecrets("team", 3, 16)
	behind.SeedSecrets("team", 3, 16)
	behind.RotateKeys(harness.EncryptSecrets("k2", "k1"))
	behind.SeedSecrets("new", 1, 16)
	w := behind.InstallWidgets(harness.Widgets{})
	behind.SeedWidgets(w, "team", 2)
	behind.SetStorageVersion(w, "v2")
	release := w.CRD("v2")
	release.Spec.Versions = release.Spec.Versions[1:]
	text, err := json.Marshal(release)
	done.Must(err)
	crds := done.WriteFile("crd-*.json", text)

	gone, silent := done.StartProxy(nil), done.StartProxy(func(*http.Request) harness.Fault { return harness.Block(nil) })
	gone.Down()
	contexts := clientcmdapi.NewConfig()
	for name, config := range map[string]*rest.Config{
		"done": done.Config, "behind": behind.Config, "gone": harness.Via(gone.URL, done.Config), "a silent one": harness.Via(silent.URL, done.Config),
	} {
		contexts.Clusters[name] = &clientcmdapi.Cluster{Server: config.Host, CertificateAuthorityData: config.CAData}
		contexts.AuthInfos[name] = &clientcmdapi.AuthInfo{Token: config.BearerToken}
		contexts.Contexts[name] = &clientcmdapi.Context{Cluster: name, AuthInfo: name}
	}
	text, err = clientcmd.Write(*contexts)
	done.Must(err)
	kubeconfig := "--kubeconfig=" + done.WriteFile("kubeconfig-*", text)

	for _, c := range []struct {
		args string
		code int
		want []string
	}{
		{"verify secrets --key k2 --contexts done", safe, []string{`done +Safe +0`}},
		{"verify secrets --key k2 --contexts done,gone", unknown, []string{`done +Safe +0`, `gone +Unknown +3 +the cluster cannot be reached`}},
		{"verify secrets --key k2 --all-contexts", notSafe, []string{`behind +NotSafe +1`, `a silent one +Unknown +3`, `(?s)done: Safe.*a silent one: Unknown`}},
		{"status --contexts done,behind", 0, []string{`done +Current`, `behind +NeedsMigration`}},
		{"status --contexts done,behind --exit-code", 1, []string{`behind +NeedsMigration +1`}},
		{"check -f " + crds + " --contexts done,behind", 1, []string{`done +Fine +0`, `behind +Blocked +1`}},
		{"check -f " + crds + " --contexts behind -o json", 1, []string{`"context": "behind"`, `"nextCommand": "kubectl svm upgrade .* --context=behind"`, `"audit"`}},
		{"status --context behind", 0, []string{`kubectl svm migrate --stale --context=behind --kubeconfig=\S+\n`}},
		{"status --contexts done,typo", badInput, []string{`no context "typo"`}},
		{"status --contexts done --context done", badInput, []string{`--context is for one cluster`}},
		{"verify secrets --all-contexts --etcd-servers " + done.EtcdURL, badInput, []string{`--etcd-servers is for one cluster`}},
		{"migrate secrets --all-contexts", badInput, []string{`unknown flag`}},
	} {
		result := done.Plugin(append(strings.Fields(c.args), kubeconfig)...)
		for _, want := range c.want {
			if result.ExitCode != c.code || !regexp.MustCompile(want).MatchString(result.Stdout+result.Stderr) {
				t.Errorf("%s: want exit code %d and %s, got %s", c.args, c.code, want, result)
			}
		}
	}

	t.Run("a printed command changes the cluster that it is about", func(t *testing.T) {
		// The environment names the other cluster.
		_, printed, _ := strings.Cut(done.Plugin("status", "--context=behind", kubeconfig).Stdout, "    kubectl svm ")
		harness.Expect(t, done.Plugin(append(strings.Fields(printed), "--settle-period=0s")...), 0)
		behind.For(t).ExpectStored(w.Prefix(), map[string]int{w.APIVersion("v2"): 2})
	})
}
