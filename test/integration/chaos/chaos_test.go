// Package chaos_test runs the real controller through seeded mixes of faults. Its
// invariant is checked in etcd: Succeeded means that nothing is stale, and that
// nothing was created or changed. And once the faults stop, the run ends.
package chaos_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

// seedsPerCluster spreads the cost of starting two API servers.
const seedsPerCluster = 25

// TestChaos runs CHAOS_SEEDS seeds from CHAOS_FIRST_SEED. A seed fixes the scenario, but not the timing.
func TestChaos(t *testing.T) {
	first, count := number(t, "CHAOS_FIRST_SEED", 1), number(t, "CHAOS_SEEDS", 4)
	for from := first; from < first+count; from += seedsPerCluster {
		t.Run(fmt.Sprint("from-", from), func(t *testing.T) {
			t.Parallel()
			h := harness.New(t, harness.Options{APIServers: 2, Encryption: harness.EncryptSecrets("k0"), NoAudit: true})
			h.Install()
			key := "k0"
			for seed := from; seed < min(from+seedsPerCluster, first+count); seed++ {
				// A failed seed may leave the cluster in any state.
				if !t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) { runSeed(t, h.For(t), seed, &key) }) {
					return
				}
			}
		})
	}
}

func number(t *testing.T, name string, fallback uint64) uint64 {
	t.Helper()
	if os.Getenv(name) == "" {
		return fallback
	}
	n, err := strconv.ParseUint(os.Getenv(name), 10, 64)
	if err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	return n
}

func runSeed(t *testing.T, h *harness.T, seed uint64, key *string) {
	t.Helper()
	random := rand.New(rand.NewPCG(seed, 0))
	var s subject
	if seed%3 == 0 {
		s = staleSecrets(t, h, random, key)
	} else {
		s = staleWidgets(t, h, random)
	}
	before := s.stable(h)
	in := newInjector(t, h, s, random)
	stopChurn := churn(t, h, s, rand.New(rand.NewPCG(seed, 1)))
	spec := s.spec
	spec.MaxQPS = 100
	name := h.Submit(spec)

	in.playEvents(name)
	result := in.await(name)
	stopChurn()
	t.Logf("%s, %v: %s %s %+v", s.resource.Resource, in.events, result.Status.Phase, result.Status.Assurance, result.Status.Counts)
	s.expectReadable(t, h)
	if in.refusing && result.Status.Phase != svmv1.PhaseFailed {
		t.Errorf("an object was refused throughout, but the migration is %s", result.Status.Phase)
	}
	if result.Status.Phase == svmv1.PhaseFailed {
		in.stopRefusing()
		spec.RetryOf, spec.MaxQPS = name, 0
		if result = in.await(h.Submit(spec)); result.Status.Phase != svmv1.PhaseSucceeded {
			t.Fatalf("the retry failed without any fault: %+v", result.Status)
		}
	}
	s.expectMigrated(t, h, before)
}
