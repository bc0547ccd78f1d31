package rotation

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	inspectcmd "github.com/svm-controller/svm-controller/internal/cli/inspect"
	"github.com/svm-controller/svm-controller/test/harness"
)

func inspected(t *testing.T, h *harness.T, code int, args ...string) inspectcmd.Output {
	t.Helper()
	return harness.Decode[inspectcmd.Output](t, expect(t, offline(h, append([]string{"inspect", "-o", "json"}, args...)...), code))
}

// problems has the etcd keys that a report names, by resource, key and state.
func problems(report inspectcmd.Output) map[string][]string {
	named := map[string][]string{}
	for _, p := range report.Problems {
		named[fmt.Sprint(p.Resource, " ", p.String(), " ", p.State)] = p.Paths
	}
	return named
}

func keysIn(h *harness.T, prefix string) (keys []string) {
	for _, object := range h.Stored(prefix) {
		keys = append(keys, object.Key)
	}
	return keys
}

func TestMainPathInspect(t *testing.T) {
	t.Parallel()
	const timed = "key-2026-03-14T08:30:00Z"
	file := func(secrets, rest harness.Key) string {
		_, rule, _ := strings.Cut(harness.Encrypt([]string{"configmaps", "services", "*.apiextensions.k8s.io"}, rest), "\nresources:\n")
		return harness.Encrypt([]string{"secrets"}, secrets) + rule
	}
	running := file(harness.AESCBC("k1"), harness.AESGCM(timed))
	h := harness.New(t, harness.Options{Encryption: running, NoAudit: true})
	h.SeedSecrets("team", 21, 16)
	h.Must(h.Kube.CoreV1().Secrets("team").Delete(t.Context(), harness.SecretName(20), metav1.DeleteOptions{}))
	h.Kubectl("label", "secret", "-n", "team", harness.SecretName(0), "written=twice")
	w := h.InstallWidgets(harness.Widgets{})
	h.SeedWidgets(w, "team", 2)
	snapshot, secrets := h.SaveSnapshot(), keysIn(h, harness.SecretsPrefix)
	content, err := os.ReadFile(snapshot)
	h.Must(err)
	members, err := filepath.Glob(filepath.Join(h.Dir, "etcd-*", "member", "snap", "db"))
	h.Must(err)

	t.Run("every source gives the counts that etcd does", func(t *testing.T) {
		h := h.For(t)
		var archive bytes.Buffer
		zipped := zip.NewWriter(&archive)
		entry, err := zipped.Create("on-demand-node-1773473400")
		h.Must(err)
		_, err = entry.Write(content)
		h.Must(err)
		h.Must(zipped.Close())
		for _, source := range []string{"--etcd-servers=" + h.EtcdURL, "--snapshot=" + snapshot, "--snapshot=" + h.WriteFile("*.zip", archive.Bytes())} {
			report := inspected(t, h, fine, source, "--encryption-config", saved(h, running))
			counts := map[string]int{}
			for _, stored := range report.Stored {
				counts[fmt.Sprint(stored.Resource, " ", stored.String(), " ", stored.APIVersion)] = stored.Objects
			}
			if report.Verdict != "Readable" || len(report.Problems) > 0 || counts["secrets aescbc:k1 v1"] != 20 || counts["services aesgcm:"+timed+" v1"] == 0 || counts["ranges identity v1"] == 0 ||
				counts[w.Name()+" identity "+w.APIVersion("v1")] != 2 || counts["clusterroles.rbac.authorization.k8s.io identity rbac.authorization.k8s.io/v1"] == 0 {
				t.Errorf("%s: %+v", source, report)
			}
		}
	})
	t.Run("without a file it lists the keys", func(t *testing.T) {
		expect(t, offline(h.For(t), "inspect", "--snapshot", snapshot), fine, "aescbc:k1  ", "aesgcm:"+timed+"  ", "Not decrypted")
	})
	t.Run("a file that cannot be trusted is refused", func(t *testing.T) {
		h := h.For(t)
		expect(t, offline(h, "inspect", "--snapshot", members[0]), badInput, "locked", "--etcd-servers")
		expect(t, offline(h, "inspect", "--snapshot", h.WriteFile("*.db", content[:len(content)/2&^4095])), badInput, "cut short")
		expect(t, offline(h, "inspect", "--snapshot", snapshot, "--etcd-prefix", "/other"), unknown, "nothing is stored under /other/")
	})

	t.Run("one damaged page is never the end of the data", func(t *testing.T) {
		h, pageSize, refused := h.For(t), os.Getpagesize(), 0
		db := content[:len(content)-sha256.Size]
		whole := inspected(t, h, fine, "--snapshot", h.WriteFile("db-*", db)).Objects
		for at := len(db) - pageSize; at > 0 && refused < 3; at -= pageSize {
			const flags, count, leaf = 8, 10, 2
			if db[at+flags] != leaf || db[at+flags+1] != 0 {
				continue
			}
			damaged := slices.Clone(db)
			clear(damaged[at+count : at+count+2])
			result := offline(h, "inspect", "-o", "json", "--snapshot", h.WriteFile("db-*", damaged))
			if result.ExitCode == badInput {
				refused++
			} else if read := harness.Decode[inspectcmd.Output](t, result).Objects; read != whole {
				t.Fatalf("page %d: exit code %d after %d of %d values", at/pageSize, result.ExitCode, read, whole)
			}
		}
		if refused == 0 {
			t.Error("no damage was noticed")
		}
	})

	// The CRD loses the version that its objects are in, and a value from an older release appears.
	h.SetStorageVersion(w, "v2")
	crd := h.CRD(w.Name())
	crd.Status.StoredVersions = []string{"v2"}
	_, err = h.Extensions.ApiextensionsV1().CustomResourceDefinitions().UpdateStatus(t.Context(), crd, metav1.UpdateOptions{})
	h.Must(err)
	h.UpdateCRD(w.Name(), func(crd *apiextensionsv1.CustomResourceDefinition) {
		crd.Spec.Versions = slices.DeleteFunc(crd.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Name == "v1" })
	})
	h.Servers[0].Stop()
	const claim = "/registry/resourceclaims/team/gpu"
	old, err := (&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: "resource.k8s.io/v1alpha2", Kind: "ResourceClaim"}}).Marshal()
	h.Must(err)
	_, err = h.Etcd.Put(t.Context(), claim, "k8s\x00"+string(old))
	h.Must(err)

	t.Run("with the API server down it names each object, and what it needs", func(t *testing.T) {
		h := h.For(t)
		for state, text := range map[string]string{
			"MissingKey": file(harness.AESCBC("k2"), harness.AESGCM(timed)),
			"WrongKey":   strings.Replace(running, harness.AESCBC("k1").Secret(), harness.AESCBC("k2").Secret(), 1),
		} {
			want := map[string][]string{
				"secrets aescbc:k1 " + state:                             secrets,
				w.Name() + " identity VersionNotInCRD":                   keysIn(h, w.Prefix()),
				"resourceclaims.resource.k8s.io identity RemovedVersion": {claim},
			}
			if diff := cmp.Diff(want, problems(inspected(t, h, failed, "--etcd-servers", h.EtcdURL, "--encryption-config", saved(h, text)))); diff != "" {
				t.Error(diff)
			}
		}
	})
	t.Run("a copy of a member's db file is read", func(t *testing.T) {
		h := h.For(t)
		h.SaveSnapshot() // It makes etcd commit.
		member, err := os.ReadFile(members[0])
		h.Must(err)
		expect(t, offline(h, "inspect", "--snapshot", h.WriteFile("db-*", member)), failed, claim, "no hash")
	})
}
