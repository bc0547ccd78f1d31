package rotation

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/test/harness"
)

func TestARotationRemembersItsServers(t *testing.T) {
	t.Parallel()
	original := harness.EncryptSecrets("k1")
	h := harness.New(t, harness.Options{APIServers: 2, Encryption: original, NoAudit: true})
	h.SeedSecrets("team", 3, 16)
	a, alive, dead := newAdmin(t, h, original), h.Servers[0], h.Servers[1]
	expect(t, h.Wait(a.rotate("--dry-run")), fine)

	p := a.rotate()
	exit := a.deploying(p, addKey)
	lease := a.stopForLong(dead)
	exit(1)
	expect(t, h.Wait(p), failed, "run the same command again")

	// The deploy is repeated, since it may bring the server back.
	p = a.rotate()
	exit = a.deploying(p, addKey)
	a.restart(alive)
	exit(0)
	if d := a.nextDeployment(p); d != nil {
		t.Fatalf("%s is deployed without %s", d.stage, dead.Hostname)
	}
	result := expect(t, h.Wait(p), failed, "--forget-server="+dead.Hostname)
	if strings.Contains(result.Stdout, "again") {
		t.Errorf("running it again would not help: %s", result)
	}
	expect(t, h.Wait(a.rotate("--forget-server=cp9")), badInput, dead.Hostname)
	expect(t, h.Wait(a.rotate("--forget-server", alive.Hostname)), badInput, "is running")

	p = a.rotate("--forget-server", dead.Hostname, "-o", "json")
	for _, stage := range []string{writeKey, removeKey} {
		exit := a.deploying(p, stage)
		a.restart(alive)
		exit(0)
	}
	name, out := a.rotated(p)
	h.ExpectStored(harness.SecretsPrefix, map[string]int{name: 3})
	if !strings.Contains(strings.Join(out.Warnings, ""), dead.Hostname) {
		t.Errorf("the warnings are %q", out.Warnings)
	}

	// A server that went down shortly before a rotation has left its Lease.
	lease.ResourceVersion, lease.Spec.RenewTime = "", new(metav1.NewMicroTime(time.Now().Add(-10*time.Minute)))
	_, err := h.Kube.CoordinationV1().Leases(lease.Namespace).Create(t.Context(), lease, metav1.CreateOptions{})
	h.Must(err)
	newAdmin(t, h, a.text()).refuses(failed, nil, "--forget-server="+dead.Hostname)
}

func TestTheOldFileIsPutBackDuringTheMigration(t *testing.T) {
	t.Parallel()
	original := harness.EncryptSecrets("k1")
	h := harness.New(t, harness.Options{Encryption: original, NoAudit: true})
	h.SeedSecrets("team", 20, 16)
	before, a := h.Snapshot(harness.Secrets), newAdmin(t, h, original)

	// The proxy holds back the last object, so that the migration stays half done.
	var held atomic.Bool
	proxy := h.StartProxy(func(r *http.Request) harness.Fault {
		if harness.IsWrite(r) && strings.HasSuffix(r.URL.Path, harness.SecretName(19)) {
			held.Store(true)
			return harness.Block(nil)
		}
		return nil
	})
	a.config = harness.Via(proxy.URL, h.Config)
	awaitMigration := func(p *harness.Process) {
		h.EventuallyWhile(p, func(context.Context) error {
			if !held.Load() || h.Forms(harness.SecretsPrefix)["k1"] == 20 {
				return errors.New("the migration is not half done")
			}
			return nil
		})
	}
	p := a.rotate()
	a.deploy(p, addKey, writeKey)
	awaitMigration(p)
	p.Kill()
	keys := keyMaterial.FindAllString(a.text(), -1)
	a.putBack(original, h.Servers...)
	a.expectKept(keys)

	p = a.rotate("-o", "json")
	held.Store(false)
	a.deploy(p, addKey, writeKey)

	// A run that is not killed notices by itself.
	awaitMigration(p)
	a.putBack(original, h.Servers...)
	exit := a.deploying(p, addKey)
	proxy.SetHook(nil)
	a.restart(h.Servers...)
	exit(0)
	a.deploy(p, writeKey, removeKey)
	name, _ := a.rotated(p)
	h.ExpectStored(harness.SecretsPrefix, map[string]int{name: 20})
	a.expectReadable(before)
}

// expectKept looks for each key in the files that a server could load.
func (a *admin) expectKept(keys []string) {
	a.t.Helper()
	paths, err := filepath.Glob(filepath.Join(filepath.Dir(a.file), "*.yaml"))
	a.Must(err)
	var texts strings.Builder
	for _, path := range paths {
		text, err := os.ReadFile(path)
		a.Must(err)
		texts.Write(text)
	}
	for i, key := range keys {
		if !strings.Contains(texts.String(), key) {
			a.t.Errorf("key %d of %d is in none of %v", i+1, len(keys), paths)
		}
	}
}

func TestAnOldValueComesBackAfterItWasVerified(t *testing.T) {
	t.Parallel()
	original := harness.EncryptSecrets("k1")
	h := harness.New(t, harness.Options{Encryption: original, NoAudit: true})
	h.SeedSecrets("team", 3, 16)
	before, a := h.Snapshot(harness.Secrets), newAdmin(t, h, original)
	path := harness.SecretsPrefix + "team/" + harness.SecretName(1)
	old, err := h.Etcd.Get(t.Context(), path)
	h.Must(err)
	restoreValue := func() {
		_, err := h.Etcd.Put(t.Context(), path, string(old.Kvs[0].Value))
		h.Must(err)
	}

	// At first the server still has the old key.
	p := a.rotate()
	a.deploy(p, addKey, writeKey)
	exit := a.deploying(p, removeKey)
	restoreValue()
	exit(1)
	expect(t, h.Wait(p), failed)
	p = a.rotate("-o", "json")
	a.deploying(p, writeKey)(0)

	// Then it has not, and never becomes ready.
	exit = a.deploying(p, removeKey)
	restoreValue()
	a.launch(a.text(), h.Servers...)
	exit(0)
	a.deploy(p, writeKey, removeKey)
	name, _ := a.rotated(p)
	h.ExpectStored(harness.SecretsPrefix, map[string]int{name: 3})
	a.expectReadable(before)
}

// The fixture is what the first release left when its second deploy command failed.
func TestARotationInFormat1CarriesOn(t *testing.T) {
	t.Parallel()
	saved, err := os.ReadFile(filepath.Join("testdata", "format1.rotation"))
	var fixture struct {
		ID, Cluster string
		Files       [][]byte
	}
	if err = errors.Join(err, json.Unmarshal(saved, &fixture)); err != nil {
		t.Fatal(err)
	}
	h := harness.New(t, harness.Options{Encryption: string(fixture.Files[1]), NoAudit: true})
	h.SeedSecrets("team", 3, 16)
	before, a := h.Snapshot(harness.Secrets), newAdmin(t, h, string(fixture.Files[2]))
	h.Must(os.WriteFile(a.file+".rotation", saved, 0o600))
	expect(t, h.Wait(a.rotate()), failed, "in another cluster")

	cluster := h.Kubectl("get", "namespace", metav1.NamespaceSystem, "-o", "jsonpath={.metadata.uid}")
	h.Must(os.WriteFile(a.file+".rotation", []byte(strings.Replace(string(saved), fixture.Cluster, cluster, 1)), 0o600))
	p := a.rotate("-o", "json")
	a.deploy(p, writeKey, removeKey)
	a.rotated(p)
	h.ExpectStored(harness.SecretsPrefix, map[string]int{"key-" + fixture.ID: 3})
	a.expectReadable(before)
	if a.text() != string(fixture.Files[3]) {
		t.Error("the file is not the one that the rotation began for")
	}
}
