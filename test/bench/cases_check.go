package main

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/svm-controller/svm-controller/test/harness"
)

// listsAtOnce is as many as check makes.
const listsAtOnce = 8

// checkedRelease drops the version in which each of its CRDs stores its objects, so that check has to look at everything.
type checkedRelease struct {
	cluster   *harness.Cluster
	path      string
	resources []schema.GroupVersionResource
	objects   int
}

func (b *bench) checkRelease(ctx context.Context) (result, error) {
	w, err := b.newWorkload(ctx, harness.Options{})
	if err != nil {
		return result{}, err
	}
	crds, objectsEach, others := b.scaled(50), b.scaled(200), b.scaled(50_000)
	release := &checkedRelease{cluster: w.cluster, objects: crds*objectsEach + others}
	if err := release.seed(ctx, crds, objectsEach, others); err != nil {
		return result{}, err
	}
	readOnly := &workload{}
	ours := &contender{name: "check -f", rounds: b.rounds, workload: readOnly, method: release.check}
	lists := &contender{name: "one list of each", rounds: b.rounds, workload: readOnly, method: release.list}
	if err := b.compare(ctx, lists, ours); err != nil {
		return result{}, err
	}
	title := fmt.Sprintf("A check of %d CRDs with %s objects, beside %s others", crds, count(crds*objectsEach), count(others))
	return result{Title: title, Rows: []row{
		atMost("time, against listing them all once", ratio(ours, lists, elapsed), 3, times),
		atMost("peak memory", ours.peakMiB(), 256, mebibytes),
	}}, nil
}

func (r *checkedRelease) seed(ctx context.Context, crds, objectsEach, others int) error {
	all := make([]harness.Widgets, crds)
	err := harness.Parallel(ctx, crds, crdsAtOnce, func(ctx context.Context, i int) (err error) {
		if all[i], err = r.cluster.InstallWidgets(ctx, harness.Widgets{}); err != nil {
			return err
		}
		return r.cluster.SeedWidgets(ctx, all[i], namespace, objectsEach)
	})
	if err != nil {
		return err
	}
	var manifests []byte
	for _, widgets := range all {
		crd := widgets.CRD("v2")
		crd.Spec.Versions = crd.Spec.Versions[1:]
		text, err := yaml.Marshal(crd)
		if err != nil {
			return err
		}
		manifests = fmt.Appendf(manifests, "---\n%s", text)
		r.resources = append(r.resources, widgets.GVR("v1"))
	}
	if r.path, err = r.cluster.WriteFile("release-*.yaml", manifests); err != nil {
		return err
	}
	configMaps := corev1.SchemeGroupVersion.WithResource("configmaps")
	r.resources = append([]schema.GroupVersionResource{configMaps}, r.resources...)
	return r.cluster.Seed(ctx, configMaps, others, func(i int) *unstructured.Unstructured {
		object := &unstructured.Unstructured{}
		object.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("ConfigMap"))
		object.SetNamespace(namespace)
		object.SetName(fmt.Sprintf("other-%06d", i))
		_ = unstructured.SetNestedField(object.Object, "value", "data", "key") // The path is new.
		return object
	})
}

func (r *checkedRelease) check(ctx context.Context, _ *workload) (sample, error) {
	cmd, err := r.cluster.PluginCommand(r.cluster.Config, "check", "-f", r.path, "-o", "json")
	if err != nil {
		return sample{}, err
	}
	const blocked = 1
	measured, out, err := timeProcess(ctx, r.cluster, cmd, blocked)
	if plans := strings.Count(out, `"plan": [`); err == nil && plans != len(r.resources)-1 {
		err = fmt.Errorf("only %d CRDs have a plan: %s", plans, out)
	}
	return measured, err
}

// list reads every object as kubectl get does: whole, in pages of 500.
func (r *checkedRelease) list(ctx context.Context, _ *workload) (sample, error) {
	var listed atomic.Int64
	begin := time.Now()
	err := harness.Parallel(ctx, len(r.resources), listsAtOnce, func(ctx context.Context, i int) error {
		options := metav1.ListOptions{Limit: 500}
		for {
			page, err := r.cluster.Dynamic.Resource(r.resources[i]).Namespace(namespace).List(ctx, options)
			if err != nil {
				return err
			}
			listed.Add(int64(len(page.Items)))
			if options.Continue = page.GetContinue(); options.Continue == "" {
				return nil
			}
		}
	})
	if err == nil && listed.Load() < int64(r.objects) {
		err = fmt.Errorf("only %d of %d objects were listed", listed.Load(), r.objects)
	}
	return sample{seconds: time.Since(begin).Seconds()}, err
}
