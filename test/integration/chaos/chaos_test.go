// Package chaos_test runs the real controller through seeded mixes of faults. Its
// invariant is checked in etcd: Succeeded means that nothing is stale, and that
// nothing was created or changed. And once the faults stop, the run ends.
package chaos_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

// seedsPerCluster spreads the cost of starting two API servers.
const seedsPerCluster = 25

// TestChaos runs CHAOS_SEEDS seeds from FIRST_SEED. A seed fixes the scenario, but not the timing.
func TestChaos(t *testing.T) {
	for seeds := range slices.Chunk(harness.Seeds(t, "CHAOS", 4), seedsPerCluster) {
		t.Run(fmt.Sprint("from-", seeds[0]), func(t *testing.T) {
			t.Parallel()
			h := harness.New(t, harness.Options{APIServers: 2, Encryption: harness.EncryptSecrets("k0"), NoAudit: true})
			h.Install()
			key := "k0"
			for _, seed := range seeds {
				// A failed seed may leave the cluster in any state.
				if !t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) { runSeed(t, h.For(t), seed, &key) }) {
					return
				}
			}
		})
	}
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
	spec := s.spec
	spec.MaxQPS = 100
	name := h.Submit(spec)
	if s.mismatched {
		in.outlastMismatch(name)
	}
	stopChurn := churn(t, h, s, rand.New(rand.NewPCG(seed, 1)))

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
