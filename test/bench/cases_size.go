package main

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

// noRateLimit keeps the default --kube-api-qps from being what a simulated case measures.
const noRateLimit = "--kube-api-qps=1000000"

// tenfold compares n objects with a tenth as many, each on a cluster of its own.
func (b *bench) tenfold(ctx context.Context, n int, create func(n int) (*workload, error), growth float64, flags ...string) ([]row, error) {
	tenth := max(1, n/10)
	small := &contender{name: count(tenth) + " objects", rounds: b.rounds, method: b.controller(svmv1.PaceFast, flags...)}
	large := &contender{name: count(n) + " objects", rounds: max(1, b.slowRounds), method: small.method}
	var err error
	if small.workload, err = create(tenth); err != nil {
		return nil, err
	}
	if large.workload, err = create(n); err != nil {
		return nil, err
	}
	if err := b.compare(ctx, small, large); err != nil {
		return nil, err
	}
	perObject := ratio(large, small, elapsed) * float64(tenth) / float64(n)
	return []row{atMost("time per object, against that at "+count(tenth), perObject, growth, times), memory(large)}, nil
}

func memory(c *contender) row {
	return atMost("the controller's peak memory", c.peakMiB(), 128, mebibytes)
}

func (b *bench) manySecrets(ctx context.Context) (result, error) {
	n := b.scaled(100_000)
	rows, err := b.tenfold(ctx, n, func(n int) (*workload, error) { return b.secrets(ctx, n, smallSecret) }, 1.15)
	return result{Title: count(n) + " Secrets of 1 KiB", Rows: rows}, err
}

func (b *bench) million(ctx context.Context) (result, error) {
	n := b.scaled(1_000_000)
	rows, err := b.tenfold(ctx, n, func(n int) (*workload, error) { return b.simulated(ctx, n, capacity{}) }, 1.2, noRateLimit)
	return result{Title: count(n) + " objects, simulated API server", Rows: rows}, err
}

func (b *bench) millionCounted(ctx context.Context) (result, error) {
	n := b.scaled(1_000_000)
	w, err := b.simulated(ctx, n, capacity{})
	if err != nil {
		return result{}, err
	}
	w.keyName = newKey
	ours := &contender{name: controllerName, rounds: max(1, b.slowRounds), workload: w, method: b.controller(svmv1.PaceFast, noRateLimit)}
	if err := b.compare(ctx, ours); err != nil {
		return result{}, err
	}
	return result{Title: count(n) + " objects, simulated API server, with a count of what is stored", Rows: []row{memory(ours)}}, nil
}

func (b *bench) largeSecrets(ctx context.Context) (result, error) {
	n := b.scaled(2_000)
	w, err := b.secrets(ctx, n, func(i int) *corev1.Secret {
		secret := harness.NewSecret(harness.SecretName(i), 150<<10)
		applied, _ := json.Marshal(secret) // A Secret always marshals.
		secret.Annotations = map[string]string{corev1.LastAppliedConfigAnnotation: string(applied)}
		return secret
	})
	if err != nil {
		return result{}, err
	}
	ours := &contender{name: controllerName, rounds: max(1, b.slowRounds), workload: w, method: b.controller(svmv1.PaceFast)}
	if err := b.compare(ctx, ours); err != nil {
		return result{}, err
	}
	return result{Title: count(n) + " Secrets of 150 KiB, copied in an annotation", Rows: []row{memory(ours)}}, nil
}

// largeServer asks whether pacing finds a server's knee: all of its rate, with little queueing.
func (b *bench) largeServer(ctx context.Context) (result, error) {
	server := capacity{slots: 128, serviceTime: 50 * time.Millisecond}
	n := b.scaled(20_000)
	w, err := b.simulated(ctx, n, server)
	if err != nil {
		return result{}, err
	}
	ours := &contender{name: controllerName, rounds: b.rounds, workload: w, method: b.controller(svmv1.PaceFast)}
	knee := &contender{name: "bare loop at the knee", rounds: b.rounds, workload: w, method: bareLoop(server.slots)}
	gentle := &contender{name: gentleName, rounds: b.rounds, workload: w, method: b.controller(svmv1.PaceGentle)}
	err = b.compare(ctx, ours, knee, gentle)
	latency := func(c *contender, target float64) row {
		mean := median(c.figures(func(s sample) float64 { return s.serverMeanMs }))
		return atMost("mean write latency, against idle", mean/float64(server.serviceTime.Milliseconds()), target, times)
	}
	rate := int(time.Duration(server.slots) * time.Second / server.serviceTime)
	return result{Title: fmt.Sprintf("%s objects, simulated API server good for %s writes a second", count(n), count(rate)), Chart: true, Rows: []row{
		faster(ours, knee, 0.8), latency(ours, 2), gently(faster(gentle, knee, 0.8)), gently(latency(gentle, 1.2)),
	}}, err
}
