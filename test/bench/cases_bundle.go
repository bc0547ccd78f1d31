package main

import (
	"context"
	"fmt"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/svm-controller/svm-controller/pkg/migrator"
	"github.com/svm-controller/svm-controller/test/harness"
)

// bundle is some CRDs, each with one version, which every run renames.
type bundle struct {
	crds    []harness.Widgets
	version int
	settle  time.Duration
}

const objectsInBundledCRD = 5

func (b *bench) upgradeBundle(ctx context.Context) (result, error) {
	w, err := b.newWorkload(ctx, harness.Options{})
	if err != nil {
		return result{}, err
	}
	settle := time.Duration(b.scaled(int(migrator.DefaultOptions().SettlePeriod.Seconds()))) * time.Second
	all := &bundle{crds: make([]harness.Widgets, b.scaled(50)), version: 2, settle: max(settle, crdSettlePeriod)}
	if err := harness.Parallel(ctx, len(all.crds), crdsAtOnce, func(ctx context.Context, i int) (err error) {
		if all.crds[i], err = w.cluster.InstallWidgets(ctx, harness.Widgets{}); err != nil {
			return err
		}
		return w.cluster.SeedWidgets(ctx, all.crds[i], namespace, objectsInBundledCRD)
	}); err != nil {
		return result{}, err
	}
	ours := &contender{name: "upgrade", rounds: max(1, b.slowRounds), workload: w, method: all.upgrade}
	err = b.compare(ctx, ours)
	return result{Title: "An upgrade that renames the version of " + count(len(all.crds)) + " CRDs", Rows: []row{
		atMost("time, against one settle period", ours.seconds()/all.settle.Seconds(), 2, times),
	}}, err
}

func (b *bundle) upgrade(ctx context.Context, w *workload) (sample, error) {
	b.version++
	version := fmt.Sprint("v", b.version)
	var release []byte
	for _, widgets := range b.crds {
		crd := widgets.CRD("v1")
		crd.Spec.Versions = crd.Spec.Versions[:1]
		crd.Spec.Versions[0].Name = version
		text, err := yaml.Marshal(crd)
		if err != nil {
			return sample{}, err
		}
		release = fmt.Appendf(release, "---\n%s", text)
	}
	path, err := w.cluster.WriteFile("release-*.yaml", release)
	if err != nil {
		return sample{}, err
	}
	cmd, err := w.cluster.PluginCommand(w.cluster.Config, "upgrade", "-f", path, "--settle-period="+b.settle.String())
	if err != nil {
		return sample{}, err
	}
	s, _, err := timeProcess(ctx, w.cluster, cmd, 0)
	for _, widgets := range b.crds {
		if err == nil {
			err = w.cluster.ExpectStored(ctx, widgets.Prefix(), map[string]int{widgets.APIVersion(version): objectsInBundledCRD})
		}
	}
	return s, err
}
