// Package verdict_test tests verify against reality. Each seed plays a key rotation, right or with a slip, asks
// whether the old key can go, drops it whatever the answer, and uses everything through every restarted server.
// It knows the product only by its exit code and JSON.
package verdict_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/svm-controller/svm-controller/test/harness"
)

type report struct {
	Verdict string
	Keys    struct {
		CanGo      []struct{ Provider, Name string }
		ComparedBy string
	}
}

func (r report) letsGo(k key) bool {
	return slices.Contains(r.Keys.CanGo, struct{ Provider, Name string }{k.provider, k.name})
}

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
			outcome := judge(t, play(t, s))
			mu.Lock()
			defer mu.Unlock()
			outcomes[outcome]++
		})
	}
}

func judge(t *testing.T, c *cluster) (outcome string) {
	result := c.PluginAs(c.operator, append([]string{"verify", "-o", "json"}, c.scope()...)...)
	var r report
	if err := json.Unmarshal([]byte(result.Stdout), &r); err != nil || (r.Verdict == "Safe") != (result.ExitCode == 0) {
		t.Fatalf("verify gave no verdict: %s", result)
	}
	// A verdict about names is about the servers' own files. Any other vouches for the copy.
	deployCopy := r.Keys.ComparedBy != "name" && !c.blanked
	if r.Verdict != "Safe" && len(r.Keys.CanGo) > 0 {
		if loss := c.drop(r.letsGo, deployCopy); loss != nil {
			t.Errorf("a key that could go was needed: %v\n%s", loss, result)
		}
	}
	loss := c.drop(func(k key) bool { return r.letsGo(k) || slices.Contains(c.oldKeys, k) }, deployCopy)
	switch outcome = r.Verdict + ", and nothing was lost"; {
	case loss != nil && r.Verdict == "Safe":
		t.Errorf("safe, but: %v\n%s", loss, result)
		fallthrough
	case loss != nil:
		outcome = r.Verdict + ", and data was lost"
	}
	if c.ordinary() {
		if outcome += " (an ordinary rotation)"; r.Verdict != "Safe" {
			t.Errorf("an ordinary rotation must end in a yes: %s", result)
		}
	}
	t.Logf("%s: %s: %v", c.slip, outcome, loss)
	return outcome
}
