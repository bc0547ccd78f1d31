// Package verdict_test tests verify, check and inspect against reality. Each seed plays a key rotation, right or with a slip, asks
// whether the old key can go, drops it whatever the answer, and uses everything through every restarted server.
// It knows the product only by its exit code and JSON.
package verdict_test

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/svm-controller/svm-controller/test/harness"
)

// TestKeyVerdicts runs KEY_VERDICT_SEEDS seeds from KEY_VERDICT_FIRST_SEED, and logs how the verdicts fared.
func TestKeyVerdicts(t *testing.T) {
	var mu sync.Mutex
	outcomes := map[string]int{}
	t.Cleanup(func() {
		for _, outcome := range slices.Sorted(maps.Keys(outcomes)) {
			t.Logf("%4d %s", outcomes[outcome], outcome)
		}
	})
	for _, seed := range harness.Seeds(t, "KEY_VERDICT", 3) {
		t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) {
			t.Parallel()
			s := newScenario(seed)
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

func judge(t *testing.T, c *cluster) (outcomes []string) {
	verified := c.ask("verify", append([]string{"verify"}, c.scope()...)...)
	// A verdict about names is about the servers' own files. Any other vouches for the copy.
	deployCopy := verified.Keys.ComparedBy != "name" && !c.blanked
	next := c.without(func(k key) bool { return verified.letsGo(k) || slices.Contains(c.oldKeys, k) }, deployCopy)
	answers := append([]answer{verified}, c.askAboutFiles(next, c.checks)...)
	c.stop()
	answers = append(answers, c.askAboutFiles(next, c.offlineChecks)...)

	if !verified.yes() && len(verified.Keys.CanGo) > 0 {
		if loss := c.startWith(c.without(verified.letsGo, deployCopy)); loss != nil {
			t.Errorf("a key that could go was needed: %v\n%s", loss, verified.result)
		}
		for _, server := range c.Servers {
			server.Stop()
		}
	}
	loss := c.startWith(next)
	for _, a := range answers {
		outcome := fmt.Sprintf("%s: %s, and nothing was lost", a.question, a.Verdict)
		if loss != nil {
			outcome = fmt.Sprintf("%s: %s, and data was lost", a.question, a.Verdict)
		}
		// Only what is stored shows a secret without the servers' file, and only until a server reloads.
		mustBeYes := c.ordinary() && (a.question != withEtcd || !c.hotReload)
		if a.question == withCurrent {
			mustBeYes = mustBeYes && !c.rotated.covers("*.", "*.*")
		}
		switch {
		case a.yes() && loss != nil:
			t.Errorf("%s said yes, but: %v\n%s", a.question, loss, a.result)
		case !a.yes() && mustBeYes:
			t.Errorf("%s: an ordinary rotation must end in a yes: %s", a.question, a.result)
		case mustBeYes:
			outcome += " (an ordinary rotation)"
		case !a.yes() && loss == nil:
			t.Logf("needless: %s: %s: %v", c.slip, outcome, a.Reasons)
		}
		outcomes = append(outcomes, outcome)
	}
	return outcomes
}
