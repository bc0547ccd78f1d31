package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

func faster(ours, baseline *contender, target float64) row {
	return atLeast("rate, against the "+baseline.name, ratio(baseline, ours, elapsed), target, times)
}

// quieter compares another client's latency.
func quieter(ours, baseline *contender, target float64) row {
	return atMost("another client's p99, against that under the "+baseline.name, ratio(ours, baseline, neighbourP99), target, times)
}

func gently(r row) row {
	r.Measure = "Gentle: " + r.Measure
	return r
}

func (b *bench) rotateSecrets(ctx context.Context) (result, error) {
	n := b.scaled(10_000)
	alone, err := b.secrets(ctx, n, smallSecret)
	if err != nil {
		return result{}, err
	}
	neighbour, err := newNeighbour(ctx, alone.cluster)
	if err != nil {
		return result{}, err
	}
	watched := *alone
	watched.observers = []observer{neighbour}

	ours := &contender{name: controllerName, rounds: b.rounds, workload: &watched, method: b.controller(svmv1.PaceFast)}
	bare := &contender{name: bareLoopName, rounds: b.rounds, workload: &watched, method: bareLoop(bareLoopInFlight)}
	gentle := &contender{name: gentleName, rounds: b.rounds, workload: &watched, method: b.controller(svmv1.PaceGentle)}
	replace := &contender{name: "kubectl replace", rounds: b.slowRounds, workload: alone, method: kubectlReplace}
	builtin := &contender{name: builtinName, rounds: b.slowRounds, workload: alone, method: builtinMigrator}
	err = b.compare(ctx, ours, bare, gentle, replace, builtin)
	return result{Title: count(n) + " Secrets of 1 KiB", Chart: true, Rows: measured(
		faster(ours, bare, 0.97), quieter(ours, bare, 1),
		gently(faster(gentle, bare, 0.5)), gently(quieter(gentle, bare, 0.6)),
		faster(ours, builtin, 8),
		atLeast("rate, against kubectl replace", ratio(replace, ours, elapsed), 2.5, times),
	)}, err
}

func (b *bench) idlePeriod() time.Duration { return time.Duration(max(2, b.scaled(30))) * time.Second }

func (b *bench) distantServer(ctx context.Context) (result, error) {
	const roundTrip = 20 * time.Millisecond
	n := b.scaled(10_000)
	w, err := b.secrets(ctx, n, smallSecret)
	if err != nil {
		return result{}, err
	}
	link, err := w.cluster.StartSlowLink(roundTrip)
	if err != nil {
		return result{}, err
	}
	w.config = harness.Via(link.URL, w.config)
	ours := &contender{name: controllerName, rounds: b.rounds, workload: w, method: b.controller(svmv1.PaceFast)}
	serial := &contender{name: "serial loop", rounds: b.slowRounds, workload: w, method: bareLoop(1)}
	err = b.compare(ctx, ours, serial)
	return result{Title: count(n) + " Secrets, 20 ms of round trip added", Chart: true, Rows: measured(faster(ours, serial, 10))}, err
}

// firstMigration shows the fixed costs of a process that has yet to connect to the API servers, and read them.
func (b *bench) firstMigration(ctx context.Context) (result, error) {
	n := b.scaled(6_000)
	w, err := b.secrets(ctx, n, smallSecret)
	if err != nil {
		return result{}, err
	}
	w.coldStart = true
	asAdmin := *w
	asAdmin.config = w.cluster.Config
	ours := &contender{name: controllerName, rounds: b.rounds, workload: w, method: b.controller(svmv1.PaceFast)}
	bare := &contender{name: bareLoopName + ", as an administrator", rounds: b.rounds, workload: &asAdmin, method: bareLoop(bareLoopInFlight)}
	err = b.compare(ctx, ours, bare)
	return result{Title: count(n) + " Secrets, as a new process's first migration", Rows: []row{faster(ours, bare, 0.92)}}, err
}

// fullerEtcd shows what it costs to watch the quota, once etcd's file is above a third of it.
func (b *bench) fullerEtcd(ctx context.Context) (result, error) {
	const fillerMiB = 700
	n := b.scaled(6_000)
	w, err := b.secrets(ctx, n, smallSecret)
	if err != nil {
		return result{}, err
	}
	for i := range b.scaled(fillerMiB) {
		if _, err := w.cluster.Etcd.Put(ctx, fmt.Sprint("/filler/", i), strings.Repeat("x", 1<<20)); err != nil {
			return result{}, err
		}
	}
	ours := &contender{name: controllerName, rounds: b.rounds, workload: w, method: b.controller(svmv1.PaceFast)}
	bare := &contender{name: bareLoopName, rounds: b.rounds, workload: w, method: bareLoop(bareLoopInFlight)}
	err = b.compare(ctx, ours, bare)
	title := fmt.Sprintf("%s Secrets, in an etcd of %d MiB", count(n), b.scaled(fillerMiB))
	return result{Title: title, Rows: []row{withoutTarget(faster(ours, bare, 0))}}, err
}

func (b *bench) crdController() method {
	return b.controller(svmv1.PaceFast, "--settle-period="+crdSettlePeriod.String())
}

func (b *bench) conversionWebhook(ctx context.Context) (result, error) {
	n := b.scaled(5_000)
	w, err := b.widgets(ctx, 1, n, true)
	if err != nil {
		return result{}, err
	}
	ours := &contender{name: controllerName, rounds: b.rounds, workload: w, method: b.crdController()}
	bare := &contender{name: bareLoopName, rounds: b.rounds, workload: w, method: bareLoop(bareLoopInFlight)}
	careful := &contender{name: "loop with dry runs", rounds: b.rounds, workload: w, method: loop{inFlight: bareLoopInFlight, dryRunsFirst: true}.run}
	err = b.compare(ctx, ours, bare, careful)
	rows := []row{faster(ours, careful, 0.9), withoutTarget(faster(ours, bare, 0))}
	return result{Title: count(n) + " custom resources through a conversion webhook", Chart: true, Rows: rows}, err
}

func (b *bench) manyCRDs(ctx context.Context) (result, error) {
	n := b.scaled(200)
	w, err := b.widgets(ctx, n, 20, false)
	if err != nil {
		return result{}, err
	}
	correctLoop := loop{inFlight: bareLoopInFlight, relabelsAndTrims: true}
	ours := &contender{name: controllerName, rounds: b.rounds, workload: w, method: b.crdController()}
	bare := &contender{name: bareLoopName, rounds: b.rounds, workload: w, method: bareLoop(bareLoopInFlight)}
	correct := &contender{name: "loop that relabels and trims", rounds: b.rounds, workload: w, method: correctLoop.run}
	builtin := &contender{name: builtinName, rounds: b.slowRounds, workload: w, method: builtinMigrator}
	err = b.compare(ctx, ours, bare, correct, builtin)
	if err != nil {
		return result{}, err
	}
	rows := measured(
		faster(ours, correct, 0.9), withoutTarget(faster(ours, bare, 0)), faster(ours, builtin, 3),
		atMost("slowest round, against the median", slices.Max(ours.figures(elapsed))/ours.seconds(), 1.5, times),
	)
	return result{Title: count(n) + " CRDs of 20 objects each", Chart: true, Rows: rows}, err
}

func (b *bench) fewStale(ctx context.Context) (result, error) {
	n := b.scaled(10_000)
	w, err := b.fewStaleSecrets(ctx, n)
	if err != nil {
		return result{}, err
	}
	ours := &contender{name: controllerName, rounds: b.rounds, workload: w, method: b.controller(svmv1.PaceFast, "--etcd-servers="+w.cluster.EtcdURL)}
	bare := &contender{name: bareLoopName, rounds: b.rounds, workload: w, method: bareLoop(bareLoopInFlight)}
	err = b.compare(ctx, ours, bare)
	return result{Title: count(n) + " Secrets, 1% stale, etcd readable", Chart: true, Rows: []row{faster(ours, bare, 10)}}, err
}

func (b *bench) timeToFirstWrite(ctx context.Context) (result, error) {
	n := b.scaled(1_000)
	w, err := b.secrets(ctx, n, smallSecret)
	if err != nil {
		return result{}, err
	}
	w.observers = []observer{firstWrite(w.cluster)}
	ours := &contender{name: controllerName, rounds: b.rounds, workload: w, method: b.controller(svmv1.PaceFast)}
	err = b.compare(ctx, ours)
	took := median(ours.figures(func(s sample) float64 { return s.firstWriteSeconds }))
	return result{Title: count(n) + " idle Secrets", Rows: []row{atMost("request to first write", took, 1, seconds)}}, err
}
