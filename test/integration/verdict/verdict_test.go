// Package verdict_test tests verify, check and inspect against reality. Each seed plays a key rotation, right or with a slip, asks
// whether the old key can go, drops it whatever the answer, and uses everything through every restarted server.
// It knows the product only by its exit code and JSON.
package verdict_test

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"sync"
	"testing"

	"github.com/svm-controller/svm-controller/test/harness"
	"github.com/svm-controller/svm-controller/test/kmsplugin"
)

// TestKeyVerdicts runs KEY_VERDICT_SEEDS seeds from FIRST_SEED, and logs how the verdicts fared.
func TestKeyVerdicts(t *testing.T) {
	var mu sync.Mutex
	outcomes := map[string]int{}
	t.Cleanup(func() {
		for _, outcome := range slices.Sorted(maps.Keys(outcomes)) {
			t.Logf("%4d %s", outcomes[outcome], outcome)
		}
	})
	for _, seed := range harness.Seeds(t, "KEY_VERDICT", plainSeeds) {
		t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) {
			t.Parallel()
			s := newScenario(seed, func() string { return endpointOf(kmsplugin.Start(t, "id-1")) })
			t.Log(s)
			found := judge(t, play(t, s))
			mu.Lock()
			defer mu.Unlock()
			for _, outcome := range found {
				outcomes[outcome]++
			}
		})
	}
}

func endpointOf(plugin *kmsplugin.Plugin) string {
	return regexp.MustCompile(`unix://[^"]+`).FindString(plugin.EncryptSecrets("any"))
}

func judge(t *testing.T, c *cluster) (outcomes []string) {
	verified := c.ask("verify", append([]string{"verify"}, c.scope()...)...)
	// comparedBy says which file the verdict is about: the operator's copy, or those that the servers run.
	aboutCopy := verified.Keys.ComparedBy != "name" && !c.blanked
	// An operator whose copy has another secret deploys that copy whatever verify spoke of, so check has to stop it.
	deploysCopy := aboutCopy || c.slip == regeneratedCopy
	advised := c.without(verified.letsGo, aboutCopy)
	next := c.without(func(k key) bool { return verified.letsGo(k) || slices.Contains(c.oldKeys, k) }, deploysCopy)
	answers := c.askAboutFiles(next, c.checks)
	c.stop()
	answers = append(answers, c.askAboutFiles(next, c.offlineChecks)...)

	judgedApart := verified.yes() && deploysCopy != aboutCopy
	if judgedApart || !verified.yes() && len(verified.Keys.CanGo) > 0 {
		if loss := c.startWith(advised); loss != nil {
			t.Errorf("a key that could go was needed: %v\n%s", loss, verified.result)
		}
		for _, server := range c.Servers {
			server.Stop()
		}
	}
	loss := c.startWith(next)
	if c.mustHarm && loss == nil {
		t.Error("the slip did no harm, so this seed tests nothing")
	}
	if judgedApart {
		outcomes = append(outcomes, c.compare(verified, nil))
	} else {
		outcomes = append(outcomes, c.compare(verified, loss))
	}
	for _, a := range answers {
		outcomes = append(outcomes, c.compare(a, loss))
	}
	return outcomes
}

// compare holds an answer against what then happened.
func (c *cluster) compare(a answer, loss error) string {
	outcome := fmt.Sprintf("%s: %s, and nothing was lost", a.question, a.Verdict)
	if loss != nil {
		outcome = fmt.Sprintf("%s: %s, and data was lost", a.question, a.Verdict)
	}
	if c.slip == none {
		outcome += " (a correct rotation)"
	}
	// Only what is stored shows a secret without the servers' file, and only until a server reloads.
	mustBeYes := c.ordinary() && (a.question != withEtcd || !c.hotReload)
	if a.question == withCurrent {
		mustBeYes = mustBeYes && !c.rotated.covers("*.", "*.*")
	}
	switch {
	case a.yes() && loss != nil:
		c.t.Errorf("%s said yes, but: %v\n%s", a.question, loss, a.result)
	case !a.yes() && mustBeYes:
		c.t.Errorf("%s: an ordinary rotation must end in a yes: %s", a.question, a.result)
	case !a.yes() && loss == nil:
		c.t.Logf("needless: %s: %s: %v", c.slip, outcome, a.Reasons)
	}
	return outcome
}
