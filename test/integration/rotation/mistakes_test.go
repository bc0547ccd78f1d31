package rotation

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/svm-controller/svm-controller/test/harness"
)

// carelessAdmin makes mistakes in a rotation. A seed chooses which, when, and to which server.
type carelessAdmin struct {
	*admin
	random   *rand.Rand
	original string
	secrets  harness.Snapshot
	// keys are all that any server has been given.
	keys   sets.Set[string]
	plugin *harness.Process
	// stopClient is nil while a server has been left without a key.
	stopClient func()
}

// mistake is made in place of a proper deploy.
type mistake func(*carelessAdmin, *deployment)

func TestLongMainPathAnOperatorsMistakes(t *testing.T) {
	t.Parallel()
	for _, seed := range harness.Seeds(t, "ROTATION_MISTAKE", 1) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			rotateWithMistakes(t, seed, nil)
		})
	}
}

func TestMistakesInAChangeOfTheFile(t *testing.T) {
	t.Parallel()
	for _, seed := range harness.Seeds(t, "CHANGE_MISTAKE", 2) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			rotateWithMistakes(t, seed, drawChange(seed))
		})
	}
}

// The mistakes that an admin can make.
const (
	missingFlag  = "a missing flag"
	wrongFile    = "the wrong file"
	missedServer = "a deploy that misses a server"
	lostServer   = "a server that is down"
	filePutBack  = "a file put back"
)

// drawMistakes gives the first seed every mistake, since it is the one that always runs. The others get one or two,
// so that each mistake is also seen with nothing else going wrong.
func drawMistakes(seed uint64, random *rand.Rand) sets.Set[string] {
	all := []string{missingFlag, wrongFile, missedServer, lostServer, filePutBack}
	if seed == 1 {
		return sets.New(all...)
	}
	drawn := sets.New(all[seed%uint64(len(all))])
	if random.IntN(3) == 0 {
		drawn.Insert(oneOf(random, all...))
	}
	return drawn
}

// rotateWithMistakes makes a plain rotation if c is nil.
func rotateWithMistakes(t *testing.T, seed uint64, c *change) {
	random := rand.New(rand.NewPCG(seed, 0))
	mistakes := drawMistakes(seed, random)
	old := oneOf(random, harness.AESCBC("k1"), harness.AESGCM("k1"), harness.Secretbox("k1"))
	original := harness.Encrypt([]string{"secrets"}, old, harness.Identity())
	options := harness.Options{NoAudit: true, Encryption: original}
	if mistakes.HasAny(missingFlag, missedServer, lostServer) {
		options.APIServers = 2
	}
	if c != nil {
		options.APIServers = 3
	}
	if mistakes.Has(missingFlag) {
		options.Encryption = ""
	}
	h := harness.New(t, options)
	h.SeedSecrets("early", 2, 16)
	a := &carelessAdmin{admin: newAdmin(t, h, original), random: random, original: original, keys: sets.New(old.Secret())}

	if c != nil {
		a.aim(c.next)
	}
	if mistakes.Has(missingFlag) {
		a.forgetTheFlag()
	}
	h.SeedSecrets("team", 3, 16)
	a.secrets = h.Snapshot(harness.Secrets)
	if mistakes.Has(wrongFile) {
		wrong := oneOf(random,
			strings.Replace(original, old.Secret(), harness.AESCBC("elsewhere").Secret(), 1),
			harness.Encrypt([]string{"secrets"}, harness.AESCBC("k0"), harness.Identity()),
			harness.Encrypt([]string{"secrets"}, harness.Identity()),
		)
		newAdmin(t, h, wrong).refuses(failed, a.goal)
	}

	planned := map[string][]mistake{}
	// Of two mistakes in one stage, the later in this list comes first: it makes the stage come again.
	plan := func(name string, m mistake, stages ...string) {
		if mistakes.Has(name) {
			if c != nil && c.abortIn != "" {
				stages = []string{abort}
			}
			stage := oneOf(random, stages...)
			planned[stage] = append([]mistake{m}, planned[stage]...)
		}
	}
	plan(missedServer, (*carelessAdmin).missAServer, addKey, writeKey, removeKey)
	plan(lostServer, (*carelessAdmin).loseAServer, addKey, writeKey, removeKey)
	if c == nil || c.form == "k2" && c.abortIn != addKey { // Otherwise nothing is stored that the old file cannot read.
		plan(filePutBack, (*carelessAdmin).putTheFileBack, writeKey, removeKey)
	}
	if c != nil && c.abortIn != "" {
		planned[c.abortIn] = []mistake{(*carelessAdmin).giveUpHalfway}
	}

	a.stopClient = keepBusy(t, h, "team")
	a.plugin = a.rotate("-o", "json")
	var deployed []string
	for d := a.nextDeployment(a.plugin); d != nil; d = a.nextDeployment(a.plugin) {
		deployed = append(deployed, d.stage)
		a.keys.Insert(keyMaterial.FindAllString(a.text(), -1)...)
		if len(planned[d.stage]) > 0 && a.stopClient != nil {
			planned[d.stage][0](a, d)
			planned[d.stage] = planned[d.stage][1:]
		} else {
			a.deployProperly(d)
		}
		a.expectKept(a.keys.UnsortedList())
	}
	a.stopClient()
	a.ended(a.plugin, c, len(a.secrets)+len(h.Servers))
	a.expectReadable(a.secrets)
	a.expectKept(a.keys.UnsortedList())
	for stage, left := range planned {
		if len(left) > 0 {
			t.Errorf("%d mistakes in %s were never made", len(left), stage)
		}
	}
	t.Logf("rotated after %q and the deploys %v", sets.List(mistakes), deployed)
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (a *carelessAdmin) pickServer() (picked *harness.APIServer, others []*harness.APIServer) {
	i := a.random.IntN(len(a.Servers))
	return a.Servers[i], slices.Delete(slices.Clone(a.Servers), i, i+1)
}

// giveUpHalfway leaves the servers on two files.
func (a *carelessAdmin) giveUpHalfway(d *deployment) {
	left, others := a.pickServer()
	a.restartIfBehind(oneOf(a.random, others, append(others, left))...)
	d.exit(1)
	expect(a.t, a.Wait(a.plugin), failed)
	a.giveUp()
	a.plugin = a.rotate("-o", "json")
}

func (a *carelessAdmin) deployProperly(d *deployment) {
	a.restartIfBehind(a.Servers...)
	a.expectReadable(a.secrets)
	if a.stopClient == nil {
		a.stopClient = keepBusy(a.t, a.T, "team")
	}
	d.exit(0)
}

func (a *carelessAdmin) forgetTheFlag() {
	without, with := a.pickServer()
	a.restart(with...)
	code := failed
	if harness.KubernetesMinor(a.t) < firstMinorWithHash {
		code = unknown
	}
	a.refuses(code, nil, "--encryption-provider-config")
	a.restart(without)
}

func (a *carelessAdmin) missAServer(d *deployment) {
	missed, others := a.pickServer()
	for i := range others {
		if text, _ := os.ReadFile(missed.EncryptionFile); string(text) == a.text() {
			missed, others[i] = others[i], missed
		}
	}
	a.restartIfBehind(others...)
	if d.stage == writeKey && a.random.IntN(2) == 0 {
		// It is restarted all the same. Where it shows no hash, only its next write gives it away.
		a.Must(missed.Restart(a.t.Context()))
		a.stopClient()
		a.stopClient = keepBusy(a.t, a.T, "team") // It begins with a write through each server.
	}
	a.awaitAfter(func() { d.exit(0) }, fmt.Sprintf("loaded by %d of %d API servers", len(others), len(a.Servers)))
	a.expectReadable(a.secrets)
	a.restart(missed)
}

// loseAServer has it come back with the file that it had, after the rotation was run again.
func (a *carelessAdmin) loseAServer(d *deployment) {
	lost, others := a.pickServer()
	a.stopForLong(lost)
	d.exit(1)
	expect(a.t, a.Wait(a.plugin), failed)

	a.plugin = a.rotate("-o", "json")
	again := a.nextDeployment(a.plugin)
	if again == nil || again.stage == removeKey {
		a.t.Fatalf("with a server down, want a deploy that removes no key, got %+v", again)
	}
	a.restartIfBehind(others...)
	a.awaitAfter(func() { again.exit(0) }, "--forget-server="+lost.Hostname)
	a.Must(lost.Start(a.t.Context()))
	a.expectReadable(a.secrets)
}

// awaitAfter waits for the plugin to say something new, and fails if it deploys instead.
func (a *carelessAdmin) awaitAfter(act func(), text string) {
	said := len(a.plugin.Logs())
	act()
	a.EventuallyWhile(a.plugin, func(context.Context) error {
		if gate := a.newGate(); gate != "" {
			return harness.Permanent(fmt.Errorf("it went on to %s", filepath.Base(gate)))
		}
		if !strings.Contains(a.plugin.Logs()[said:], text) {
			return fmt.Errorf("the log lacks %q", text)
		}
		return nil
	})
}

// putTheFileBack leaves a server unable to read, whatever the plugin does. Its next deploy has to mend that.
func (a *carelessAdmin) putTheFileBack(d *deployment) {
	a.restartIfBehind(a.Servers...)
	a.stopClient()
	keepBusy(a.t, a.T, "team")() // This stores values under the new key.
	a.stopClient = nil
	a.plugin.Kill()
	d.exit(0)

	first := oneOf(a.random, a.Servers...)
	a.putBack(a.original, oneOf(a.random, []*harness.APIServer{first}, a.Servers)...)
	_, err := first.Kube.CoreV1().Secrets(busyNamespace).Get(a.t.Context(), harness.SecretName(0), metav1.GetOptions{})
	if !lacksKey(err) && d.stage != abort { // By then the old key may be writing again.
		a.t.Fatalf("the old file did no harm: %v", err)
	}
	a.plugin = a.rotate("-o", "json")
}
