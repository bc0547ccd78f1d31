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
			rotateWithKills(t, seed, nil)
		})
	}
}

func TestAChangeOfTheFileKilledAtEveryWrite(t *testing.T) {
	t.Parallel()
	for _, seed := range harness.Seeds(t, "CHANGE_KILL", 2) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			rotateWithKills(t, seed, drawChange(seed))
		})
	}
}

// rotateWithKills makes a plain rotation if c is nil.
func rotateWithKills(t *testing.T, seed uint64, c *change) {
	random := rand.New(rand.NewPCG(seed, 0))
	keys := []harness.Key{harness.AESCBC("k1"), harness.AESGCM("k1"), harness.Secretbox("k1"), harness.Identity()}
	options := harness.Options{NoAudit: true}
	if c != nil {
		keys = keys[:3]
		options.APIServers = 3
	}
	original := harness.Encrypt([]string{"secrets"}, keys[seed%uint64(len(keys))])
	options.Encryption = original
	secrets := 2 + random.IntN(3)
	h := harness.New(t, options)
	h.SeedSecrets("team", secrets, 16)
	h.Kubectl("label", "secret", "-n", "team", harness.SecretName(0), "second=owner")
	before, a, stop := h.Snapshot(harness.Secrets), newAdmin(t, h, original), keepBusy(t, h, "team")

	k := &killer{folder: filepath.Dir(a.file), random: rand.New(rand.NewPCG(seed, 1))}
	k.met = sets.New(k.files())
	balancer, err := h.StartHookedBalancer(k.hook)
	h.Must(err)
	a.config = harness.Via(balancer.URL, h.Config)
	if c != nil {
		a.aim(c.next)
	}
	known, killedIn := sets.New(keyMaterial.FindAllString(original, -1)...), sets.New[string]()
	for kills := 0; ; kills++ {
		p := k.start(a)
		for d := a.nextDeployment(p); d != nil; d = a.nextDeployment(p) {
			known.Insert(keyMaterial.FindAllString(a.text(), -1)...)
			first := !killedIn.Has(d.stage)
			killedIn.Insert(d.stage)
			reached := h.Servers
			if first {
				reached = reached[:random.IntN(len(reached)+1)]
			}
			a.restartIfBehind(reached...)
			if first {
				p.Kill()
			}
			if c != nil && c.abortIn == d.stage {
				a.giveUp()
			}
			d.exit(0)
		}
		a.expectKept(known.UnsortedList())
		a.expectReadable(before)
		if h.Wait(p).ExitCode == -1 {
			continue
		}
		// The last kill can come after the Lease is deleted, and the next run then only tidies up.
		stop()
		a.ended(p, c, secrets+len(h.Servers))
		least := killedIn.Len() + 2
		if c == nil || c.abortIn == "" {
			least += secrets
		}
		if kills < least {
			t.Errorf("%d kills, want one for each object, deploy and write of the Lease: %d", kills, least)
		}
		if made := known.Len() - len(keyMaterial.FindAllString(original, -1)); made != 1 {
			t.Errorf("%d keys were made", made)
		}
		t.Logf("rotated after %d kills", kills)
		return
	}
}
