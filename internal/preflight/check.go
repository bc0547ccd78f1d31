package preflight

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/crd"
	"github.com/svm-controller/svm-controller/internal/manifests"
	"github.com/svm-controller/svm-controller/internal/storage"
	"github.com/svm-controller/svm-controller/internal/writer"
)

// Options say what to check, and what may be asked besides the API server.
type Options struct {
	CRDs  []manifests.CRD
	Etcd  storage.EtcdConfig
	Clock clock.Clock
	// CallWebhook allows sending objects to the conversion webhooks that the CRDs name.
	CallWebhook bool
	// Begun names the CRDs whose upgrade is under way. With any, the clients are not listened for again.
	Begun []string
}

type checker struct {
	Options
	*Cluster
	config *rest.Config
	etcd   *storage.Etcd
}

// Run returns, for each CRD, what would go wrong if it were applied, and the plan that takes the cluster to it.
func Run(ctx context.Context, config *rest.Config, options Options) (_ []Report, err error) {
	c := checker{Options: options, config: config}
	if c.Cluster, err = New(config); err != nil {
		return nil, err
	}
	if c.etcd, err = storage.OpenEtcd(options.Etcd); err != nil {
		return nil, err
	}
	if c.etcd != nil {
		defer func() { _ = c.etcd.Close() }()
	}
	all, err := concurrently(ctx, options.CRDs, func(manifest manifests.CRD) (*facts, error) { return c.readCRD(ctx, manifest) })
	if err == nil {
		err = c.findUsers(ctx, all)
	}
	if err != nil {
		return nil, err
	}
	return concurrently(ctx, all, func(f *facts) (Report, error) { return c.report(ctx, *f), nil })
}

func (c checker) readCRD(ctx context.Context, manifest manifests.CRD) (*facts, error) {
	f := &facts{manifest: manifest}
	live, err := c.crds.Get(ctx, manifest.Name, metav1.GetOptions{})
	if err == nil {
		f.live, f.begun = live, slices.Contains(c.Begun, manifest.Name) || crd.From(live).SpecOwnedBy(writer.FieldManager)
	} else if !apierrors.IsNotFound(err) {
		return nil, err
	}
	f.refusals = validateCRD(ctx, manifest.CustomResourceDefinition, f.live)
	return f, nil
}

// findUsers looks, once for all CRDs, for whatever else names the versions that depart.
func (c checker) findUsers(ctx context.Context, all []*facts) error {
	var affected []*facts
	var releases []*crd.Definition
	var resources []schema.GroupVersionResource
	for _, f := range all {
		if f.live == nil || len(f.refusals) > 0 {
			continue
		}
		live, next := crd.From(f.live), crd.From(f.manifest.CustomResourceDefinition)
		for _, version := range unserved(live, next) {
			resources = append(resources, live.Resource(version))
		}
		if f.begun || len(unserved(live, next)) > 0 || len(crd.Compare(live, next).Shared) < len(live.Spec.Versions) {
			affected, releases = append(affected, f), append(releases, next)
		}
	}
	var heard traffic
	if len(c.Begun) == 0 {
		heard = listen(ctx, c.config, c.Clock, resources)
	}
	found, err := c.references.Scan(ctx, releases)
	for _, f := range affected {
		f.traffic, f.scan, f.references = heard, &found, found.ByCRD[f.manifest.Name]
	}
	return err
}

// report does without a webhook that only the API server can reach, if that is enough.
func (c checker) report(ctx context.Context, f facts) Report {
	if f.live == nil || slices.ContainsFunc(f.refusals, isMistake) {
		return judge(f)
	}
	f.objects = c.inspect(ctx, f, c.CallWebhook)
	report := judge(f)
	if c.CallWebhook && f.objects.webhookUnreachable() {
		f.objects = c.inspect(ctx, f, false)
		if without := judge(f); len(without.Plan.Obstacles) == 0 {
			return without
		}
	}
	return report
}

// inspect hands every object to an inspection.
func (c checker) inspect(ctx context.Context, f facts, callWebhooks bool) *inspection {
	live := crd.WithSchemas(f.live)
	in := newInspection(f, c.Clock.Now(), func(d *crd.Definition) converter {
		if !callWebhooks || !d.ConvertsByWebhook() {
			return nil
		}
		return callWebhook(c.config, crd.Comparison{Live: live, Next: d})
	})
	if err := c.reachWebhook(ctx, live); err != nil {
		in.finish(err)
		return in
	}
	sources := c.sources(live, c.etcd)
	if version := in.change.Next.Storage().Name; in.needsWayBack() {
		sources[writtenBack] = c.writtenBackSource(live.Resource(version), sources[version])
	}
	in.finish(readObjects(ctx, sources, func(o object) { in.add(ctx, o) }))
	return in
}
