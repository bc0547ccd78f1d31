package rotation

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/svm-controller/svm-controller/test/harness"
)

// killer ends the plugin once at each write to the cluster, and once at its first request after each change of its files.
type killer struct {
	folder string

	mu      sync.Mutex
	random  *rand.Rand
	process *harness.Process
	met     sets.Set[string]
}

func (k *killer) hook(r *http.Request) harness.Fault {
	k.mu.Lock()
	defer k.mu.Unlock()
	point, process := k.files(), k.process
	if k.met.Has(point) && harness.IsWrite(r) {
		point = r.Method + " " + r.URL.Path
	}
	if k.met.Has(point) {
		return nil
	}
	k.met.Insert(point)
	arrives := k.random.IntN(2) == 0
	return func(_ http.ResponseWriter, r *http.Request, forward http.Handler) {
		if arrives {
			forward.ServeHTTP(httptest.NewRecorder(), r)
		}
		process.Kill()
	}
}

func (k *killer) files() (texts string) {
	paths, _ := filepath.Glob(filepath.Join(k.folder, "encryption*"))
	for _, path := range paths {
		text, _ := os.ReadFile(path)
		texts += path + string(text)
	}
	return texts
}

func (k *killer) start(a *admin) *harness.Process {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.process = a.rotate("-o", "json")
	return k.process
}

func TestARotationKilledAtEveryWrite(t *testing.T) {
	t.Parallel()
	for _, seed := range harness.Seeds(t, "ROTATION_KILL", 1) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			rotateWithKills(t, seed)
		})
	}
}

func rotateWithKills(t *testing.T, seed uint64) {
	random := rand.New(rand.NewPCG(seed, 0))
	keys := []harness.Key{harness.AESCBC("k1"), harness.AESGCM("k1"), harness.Secretbox("k1"), harness.Identity()}
	original := harness.Encrypt([]string{"secrets"}, keys[seed%uint64(len(keys))])
	secrets := 2 + random.IntN(3)
	h := harness.New(t, harness.Options{Encryption: original, NoAudit: true})
	h.SeedSecrets("team", secrets, 16)
	h.Kubectl("label", "secret", "-n", "team", harness.SecretName(0), "second=owner")
	before, a, stop := h.Snapshot(harness.Secrets), newAdmin(t, h, original), keepBusy(t, h, "team")

	k := &killer{folder: filepath.Dir(a.file), random: rand.New(rand.NewPCG(seed, 1))}
	k.met = sets.New(k.files())
	a.config = harness.Via(h.StartProxy(k.hook).URL, h.Config)
	known, killedIn := sets.New(keyMaterial.FindAllString(original, -1)...), sets.New[string]()
	for kills := 0; ; kills++ {
		p := k.start(a)
		for d := a.nextDeployment(p); d != nil; d = a.nextDeployment(p) {
			known.Insert(keyMaterial.FindAllString(a.text(), -1)...)
			first := !killedIn.Has(d.stage)
			killedIn.Insert(d.stage)
			if !first || random.IntN(2) == 0 {
				a.restart(h.Servers...)
			}
			if first {
				p.Kill()
			}
			d.exit(0)
		}
		a.expectKept(known.UnsortedList())
		a.expectReadable(before)
		if h.Wait(p).ExitCode == -1 {
			continue
		}
		// The last kill can come after the Lease is deleted, and the next run then only tidies up.
		name, _ := a.rotated(p)
		stop()
		h.ExpectStored(harness.SecretsPrefix, map[string]int{name: secrets + 1})
		if least := secrets + killedIn.Len() + 2; kills < least {
			t.Errorf("%d kills, want one for each object, deploy and write of the Lease: %d", kills, least)
		}
		if made := known.Len() - len(keyMaterial.FindAllString(original, -1)); made != 1 {
			t.Errorf("%d keys were made", made)
		}
		t.Logf("rotated after %d kills", kills)
		return
	}
}
