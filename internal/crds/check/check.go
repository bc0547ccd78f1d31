package check

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/crds/manifests"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/engine/writer"
	"github.com/svm-controller/svm-controller/internal/etcd"
)

// Webhooks says which conversion webhooks may be sent objects.
type Webhooks int

const (
	// NoWebhooks sends them nowhere.
	NoWebhooks Webhooks = iota
	// InstalledWebhooks sends a CRD's objects only where the API server sends them already.
	InstalledWebhooks
	// AllWebhooks sends them to the addresses in the files too.
	AllWebhooks
)

func (w Webhooks) mayCall(change crdmodel.Comparison) bool {
	return change.Next.ConvertsByWebhook() && (w == AllWebhooks || w == InstalledWebhooks && change.SameConversion())
}

// Options say what to check, and what may be asked besides the API server.
type Options struct {
	CRDs     []manifests.CRD
	Etcd     etcd.Reader
	Clock    clock.Clock
	Webhooks Webhooks
	// Begun names the CRDs whose upgrade is under way. With any, the clients are not listened for again.
	Begun []string
}

type checker struct {
	Options
	*Cluster
	servers *servers
}

// Run returns, for each CRD, what would go wrong if it were applied, and the plan that takes the cluster to it.
func Run(ctx context.Context, clients *cluster.Clients, options Options) (_ []Report, err error) {
	c := checker{Options: options}
	if c.Cluster, err = New(clients); err != nil {
		return nil, err
	}
	c.servers = c.openServers(ctx, c.Clock)
	defer c.servers.close()
	all, err := concurrently(ctx, options.CRDs, func(manifest manifests.CRD) (*facts, error) { return c.readCRD(ctx, manifest) })
	if err == nil {
		err = c.findUsers(ctx, all)
	}
	if err != nil {
		return nil, err
	}
	reports, err := concurrently(ctx, all, func(f *facts) (Report, error) { return c.report(ctx, *f), nil })
	if err != nil || len(c.Begun) > 0 { // A later look may be at only some of the release's CRDs.
		return reports, err
	}
	return c.findHelmDeletions(ctx, reports)
}

func (c checker) readCRD(ctx context.Context, manifest manifests.CRD) (*facts, error) {
	f := &facts{manifest: manifest}
	live, err := c.CRD(ctx, manifest.Name)
	if err == nil {
		f.installed, f.live = live, withoutGuards(live)
		f.begun = slices.Contains(c.Begun, manifest.Name) || crdmodel.From(live).SpecOwnedBy(writer.FieldManager)
	} else if !apierrors.IsNotFound(err) {
		return nil, err
	}
	f.refusals = validateCRD(ctx, manifest.CustomResourceDefinition, f.live)
	return f, nil
}

// findUsers looks, once for all CRDs, for whatever else names the versions that depart.
func (c checker) findUsers(ctx context.Context, all []*facts) error {
	var affected []*facts
	var releases []*crdmodel.Definition
	var resources []schema.GroupVersionResource
	for _, f := range all {
		if f.live == nil || len(f.refusals) > 0 {
			continue
		}
		live, next := crdmodel.From(f.live), crdmodel.From(f.manifest.CustomResourceDefinition)
		for _, version := range unserved(live, next) {
			resources = append(resources, live.Resource(version))
		}
		if f.begun || len(unserved(live, next)) > 0 || len(crdmodel.Compare(live, next).Shared) < len(live.Spec.Versions) {
			affected, releases = append(affected, f), append(releases, next)
		}
	}
	var heard traffic
	if len(c.Begun) == 0 {
		heard = c.servers.listen(ctx, resources)
	}
	found, err := c.references.Scan(ctx, releases, c.servers.vouch)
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
	// A release that leaves the spec as it is can harm no object, seen or not.
	if f.begun || !equality.Semantic.DeepEqual(f.live.Spec, asApplied(f.live, f.manifest.CustomResourceDefinition).Spec) {
		f.doubts = c.servers.doubts(ctx, crdmodel.From(f.live), c.Etcd != nil && f.scan == nil)
	}
	f.objects = c.inspect(ctx, f, c.Webhooks)
	report := judge(f)
	if f.objects.webhookUnreachable() {
		f.objects = c.inspect(ctx, f, NoWebhooks)
		if without := judge(f); len(without.Plan.Obstacles) == 0 {
			report = without
		}
	}
	if report.Plan.Migrates() { // The migration would find that only after the bridge.
		report.Plan.addDoubts(c.servers.unchecked())
	}
	return report
}

// inspect hands every object to an inspection.
func (c checker) inspect(ctx context.Context, f facts, webhooks Webhooks) *inspection {
	live := crdmodel.WithSchemas(f.live)
	in := newInspection(f, c.Clock.Now(), func(d *crdmodel.Definition) converter {
		change := crdmodel.Comparison{Live: live, Next: d}
		if !webhooks.mayCall(change) {
			return nil
		}
		return callWebhook(c.clients.Config, change)
	})
	// Any other failure shows in the lists too, which need no permission to get.
	if err := c.reachWebhook(ctx, live); isWebhookGone(err) {
		in.finish(err)
		return in
	}
	sources := c.sources(live, c.Etcd)
	if version := in.change.Next.Storage().Name; in.needsWayBack() {
		sources[writtenBack] = c.writtenBackSource(live.Resource(version), sources[version])
	}
	in.finish(readObjects(ctx, sources, func(o object) { in.add(ctx, o) }))
	return in
}
