package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/svm-controller/svm-controller/test/harness"
)

// againstBareLoop compares the controller with the bare loop, and returns the ratio of their rates.
func (b *bench) againstBareLoop(ctx context.Context, w *workload, target float64, flags ...string) ([]row, error) {
	ours := &contender{name: controllerName, rounds: b.rounds, workload: w, method: b.controller(0, flags...)}
	bare := &contender{name: bareLoopName, rounds: b.rounds, workload: w, method: bareLoop(bareLoopInFlight)}
	err := b.compare(ctx, ours, bare)
	return []row{faster(ours, bare, target)}, err
}

func faster(ours, baseline *contender, target float64) row {
	return atLeast("rate, against the "+baseline.name, baseline.seconds()/ours.seconds(), target, times)
}

func (b *bench) rotateSecrets(ctx context.Context) (result, error) {
	n := b.scaled(10_000)
	alone, err := b.secrets(ctx, n, smallSecret, builtinGates, builtinAPI)
	if err != nil {
		return result{}, err
	}
	neighbour, err := newNeighbour(ctx, alone.cluster)
	if err != nil {
		return result{}, err
	}
	watched := *alone
	watched.observers = []observer{neighbour}
	gentleName, gentleMethod := b.gentle()

	ours := &contender{name: controllerName, rounds: b.rounds, workload: &watched, method: b.controller(0)}
	bare := &contender{name: bareLoopName, rounds: b.rounds, workload: &watched, method: bareLoop(bareLoopInFlight)}
	gentle := &contender{name: controllerName + ", " + gentleName, rounds: b.slowRounds, workload: &watched, method: gentleMethod}
	replace := &contender{name: "kubectl replace", rounds: b.slowRounds, workload: alone, method: kubectlReplace}
	builtin := &contender{name: "built-in migrator", rounds: b.slowRounds, workload: alone, method: builtinMigrator}
	if err := b.compare(ctx, ours, bare, gentle, replace, builtin); err != nil {
		return result{}, err
	}
	idle, err := watched.measure(ctx, func(ctx context.Context) error { return pause(ctx, b.idlePeriod()) })
	return result{Title: count(n) + " Secrets of 1 KiB", Chart: true, Rows: measured(
		faster(ours, bare, 0.95),
		faster(ours, builtin, 5),
		atLeast("rate, against kubectl replace", replace.seconds()/ours.seconds(), 2.5, times),
		atMost("another client's p99, against that under the bare loop", ours.neighbourP99Ms(), bare.neighbourP99Ms(), milliseconds),
		atMost("the same with "+gentleName+", against 3 times idle", gentle.neighbourP99Ms(), 3*idle.neighbourP99Ms, milliseconds),
	)}, err
}

func (b *bench) gentle() (string, method) {
	var flags []string
	if b.gentleInFlight > 0 {
		flags = append(flags, fmt.Sprintf("--max-in-flight=%d", b.gentleInFlight))
	}
	settings := flags
	if b.gentleQPS > 0 || flags == nil {
		settings = append([]string{fmt.Sprintf("maxQPS %d", b.gentleQPS)}, flags...)
	}
	return strings.Join(settings, " and "), b.controller(b.gentleQPS, flags...)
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
	ours := &contender{name: controllerName, rounds: b.rounds, workload: w, method: b.controller(0)}
	serial := &contender{name: "serial loop", rounds: b.slowRounds, workload: w, method: bareLoop(1)}
	err = b.compare(ctx, ours, serial)
	return result{Title: count(n) + " Secrets, 20 ms of round trip added", Chart: true, Rows: measured(faster(ours, serial, 10))}, err
}

func (b *bench) conversionWebhook(ctx context.Context) (result, error) {
	n := b.scaled(5_000)
	w, err := b.widgets(ctx, 1, n, true)
	if err != nil {
		return result{}, err
	}
	rows, err := b.againstBareLoop(ctx, w, 0.9, "--settle-period="+crdSettlePeriod.String())
	return result{Title: count(n) + " custom resources through a conversion webhook", Chart: true, Rows: rows}, err
}

func (b *bench) manyCRDs(ctx context.Context) (result, error) {
	n := b.scaled(200)
	w, err := b.widgets(ctx, n, 20, false)
	if err != nil {
		return result{}, err
	}
	rows, err := b.againstBareLoop(ctx, w, 0.7, "--settle-period="+crdSettlePeriod.String())
	return result{Title: count(n) + " CRDs of 20 objects each", Chart: true, Rows: rows}, err
}

func (b *bench) fewStale(ctx context.Context) (result, error) {
	n := b.scaled(10_000)
	w, err := b.fewStaleSecrets(ctx, n)
	if err != nil {
		return result{}, err
	}
	rows, err := b.againstBareLoop(ctx, w, 10, "--etcd-servers="+w.cluster.EtcdURL)
	return result{Title: count(n) + " Secrets, 1% stale, etcd readable", Chart: true, Rows: rows}, err
}

func (b *bench) timeToFirstWrite(ctx context.Context) (result, error) {
	n := b.scaled(1_000)
	w, err := b.secrets(ctx, n, smallSecret)
	if err != nil {
		return result{}, err
	}
	w.observers = []observer{firstWrite(w.cluster)}
	ours := &contender{name: controllerName, rounds: b.rounds, workload: w, method: b.controller(0)}
	err = b.compare(ctx, ours)
	took := median(ours.figures(func(s sample) float64 { return s.firstWriteSeconds }))
	return result{Title: count(n) + " idle Secrets", Rows: []row{atMost("request to first write", took, 1, seconds)}}, err
}
