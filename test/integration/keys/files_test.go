package keys

import (
	"slices"
	"strings"
	"testing"

	verifycmd "github.com/svm-controller/svm-controller/internal/cli/verify"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

// withSecret gives a key another secret under its name, at its first place in a file.
func withSecret(file string, key harness.Key, secret string) string {
	return strings.Replace(file, key.Secret(), secret, 1)
}

func canGo(report verifycmd.Output) (names []string) {
	if report.Keys != nil {
		for _, key := range report.Keys.CanGo {
			names = append(names, strings.TrimSuffix(key.Provider+":"+key.Name, ":"))
		}
	}
	return names
}

// bothWays runs a check through the API, and then with etcd.
func bothWays(t *testing.T, h *harness.T, name string, check func(t *testing.T, h *harness.T, etcd ...string)) {
	t.Run(name+", through the API", func(t *testing.T) { check(t, h.For(t)) })
	t.Run(name+", with etcd", func(t *testing.T) { check(t, h.For(t), "--etcd-servers", h.EtcdURL) })
}

// One cluster goes through a rotation, with the slips that people make on the way.
func TestLongMainPathVerdictsAboutAFile(t *testing.T) {
	t.Parallel()
	both, secretsOnly := []string{"secrets", "configmaps"}, []string{"secrets"}
	k1, k2, plain := harness.AESCBC("k1"), harness.AESGCM("key-2026-03-14T08:30:00+01:00"), harness.Identity()
	h := harness.New(t, harness.Options{NoAudit: true, Encryption: harness.Encrypt(both, k1, plain)})
	h.SeedSecrets("team", 20, 16)
	h.Kubectl("create", "configmap", "settings", "-n", "team")
	file := func(text string, etcd ...string) []string {
		return append([]string{"--encryption-config", h.WriteFile("*.yaml", []byte(text))}, etcd...)
	}

	forgotten := rules(harness.Encrypt(secretsOnly, k2, k1, plain), harness.Encrypt([]string{"configmaps"}, k1, k2, plain))
	h.RotateKeys(forgotten)
	migrate(t, h, h.Config, file(forgotten)...)
	bothWays(t, h, "a key that one rule still writes must stay", func(t *testing.T, h *harness.T, etcd ...string) {
		report := verify(t, h, h.Config, notSafe, file(forgotten, etcd...)...)
		expectMention(t, report, `{"provider":"aescbc","name":"k1","reason":"it writes configmaps"}`)
	})
	bothWays(t, h, "a resource that the file leaves out is looked at", func(t *testing.T, h *harness.T, etcd ...string) {
		expectMention(t, verify(t, h, h.Config, notSafe, file(harness.Encrypt(secretsOnly, k2, k1), etcd...)...), "configmaps")
	})

	rotated := harness.Encrypt(both, k2, k1, plain)
	h.RotateKeys(rotated)
	t.Run("a name with colons is migrated with etcd", func(t *testing.T) {
		expectAssurance(t, migrate(t, h.For(t), h.Config, file(rotated, "--etcd-servers", h.EtcdURL)...), svmv1.AssuranceVerified, k2.Name)
	})
	bothWays(t, h, "a finished rotation names the keys that can go", func(t *testing.T, h *harness.T, etcd ...string) {
		blanked := withSecret(withSecret(rotated, k1, "REDACTED"), k2, `""`)
		firstHeader := strings.Replace(rotated, "apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration", "v1\nkind: EncryptionConfig", 1)
		for _, text := range []string{rotated, blanked, firstHeader} {
			if got := canGo(verify(t, h, h.Config, safe, file(text, etcd...)...)); !slices.Equal(got, []string{"aescbc:k1", "identity"}) {
				t.Errorf("can go: %v", got)
			}
		}
	})
	t.Run("a key is taken as it is printed", func(t *testing.T) {
		h, printed := h.For(t), "aesgcm:"+k2.Name
		expectMention(t, verify(t, h, h.Config, safe, "secrets", "--key", printed), k2.Name)
		expectAssurance(t, migrate(t, h, h.Config, "secrets", "--key", printed), svmv1.AssuranceVerified, k2.Name)
	})
	t.Run("a misspelt resource is named", func(t *testing.T) {
		misspelt := file(harness.Encrypt([]string{"secret", "configmaps"}, k2), "--etcd-servers", h.EtcdURL)
		expectMention(t, verify(t, h.For(t), h.Config, notSafe, misspelt...), "Did you mean secrets?")
	})
	t.Run("a new secret under the name in use", func(t *testing.T) {
		h, regenerated := h.For(t), withSecret(rotated, k2, harness.AESGCM("other").Secret())
		expectMention(t, verify(t, h, h.Config, notSafe, file(regenerated, "--etcd-servers", h.EtcdURL)...), "does not decrypt 20 objects")
		expectMention(t, verify(t, h, h.Config, safe, file(regenerated)...), `"comparedBy":"name"`)
	})
	t.Run("a file that the server would refuse", func(t *testing.T) {
		for _, text := range []string{withSecret(rotated, k1, "azIgICAgICA="), strings.Replace(rotated, "secret:", "secrte:", 1)} {
			if result := h.For(t).Plugin(append([]string{"verify"}, file(text)...)...); result.ExitCode != badInput || !strings.Contains(result.Stderr, "keys[0]") {
				t.Errorf("got %s", result)
			}
		}
	})
	t.Run("an unknown field is refused where the server refuses it", func(t *testing.T) {
		h, annotated := h.For(t), rotated+"comment: rotated in March\n"
		want := safe
		if err := h.Servers[0].RotateKeys(t.Context(), annotated); err != nil {
			want = badInput
			h.RotateKeys(rotated)
		}
		args := file(annotated, "--etcd-servers", h.EtcdURL)
		for _, command := range [][]string{{"migrate"}, {"verify"}, {"check", "--current", args[1]}} {
			harness.Expect(t, h.Plugin(append(command, args...)...), want)
		}
		harness.Expect(t, h.Plugin(append([]string{"inspect"}, args...)...), safe, `"comment"`)
	})

	// Were the verdicts wrong, the server would not get ready, or these lists would fail.
	h.RotateKeys(harness.Encrypt(both, k2))
	if listed := h.Kubectl("get", "secrets,configmaps", "-n", "team", "-o", "name"); strings.Count(listed, "\n") != 21 {
		t.Errorf("after the keys were dropped: %s", listed)
	}
}

func TestOneNameForTwoKeys(t *testing.T) {
	t.Parallel()
	secrets, cbc, gcm := []string{"secrets"}, harness.AESCBC("k1"), harness.AESGCM("k1")
	h := harness.New(t, harness.Options{NoAudit: true, Encryption: harness.Encrypt(secrets, cbc)})
	h.SeedSecrets("team", 49, 16)

	h.RotateKeys(harness.Encrypt(secrets, gcm, cbc))
	h.Kubectl("create", "secret", "generic", "newest", "-n", "team")
	bothWays(t, h, "of two providers", func(t *testing.T, h *harness.T, etcd ...string) {
		expectMention(t, verify(t, h, h.Config, unknown, append(etcd, "secrets", "--key", "k1")...), "--provider")
		verify(t, h, h.Config, notSafe, append(etcd, "secrets", "--key", "k1", "--provider", "aesgcm")...)
	})
	migrate(t, h, h.Config, "secrets")

	newSecret := harness.AESGCM("other").Secret()
	twoSecrets := withSecret(harness.Encrypt(secrets, gcm, gcm), gcm, newSecret)
	h.RotateKeys(twoSecrets)
	h.Kubectl("label", "secret", "newest", "-n", "team", "written=again")
	bothWays(t, h, "with two secrets", func(t *testing.T, h *harness.T, etcd ...string) {
		blanked := h.WriteFile("*.yaml", []byte(strings.NewReplacer(newSecret, `""`, gcm.Secret(), `""`).Replace(twoSecrets)))
		for _, args := range [][]string{{"secrets", "--key", "k1"}, {"--encryption-config", blanked}} {
			if result := h.Plugin(slices.Concat([]string{"verify"}, args, etcd)...); result.ExitCode != notSafe && result.ExitCode != unknown {
				t.Errorf("verify %v: %s", args, result)
			}
		}
	})
	if counts := migrate(t, h, h.Config, "secrets", "--etcd-servers", h.EtcdURL)[0].Counts; counts.Rewritten != 49 {
		t.Errorf("counts %+v", counts)
	}
	h.RotateKeys(withSecret(harness.Encrypt(secrets, gcm), gcm, newSecret))
	if listed := h.Kubectl("get", "secrets", "-n", "team", "-o", "name"); strings.Count(listed, "\n") != 50 {
		t.Errorf("after the old secret was dropped: %s", listed)
	}
}
