// Package check tells, without changing anything, what a new release of a CRD would break, and what an earlier change
// has broken. It gathers facts from the cluster, tries the objects with package simulate, judges what it finds, and
// has package plan work out the steps.
package check

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/crds/manifests"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/crds/simulate"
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
	if !change.Next.ConvertsByWebhook() {
		return false
	}
	return w == AllWebhooks || w == InstalledWebhooks && change.SameConversion()
}

// Options say what to check, and what may be asked besides the API server.
type Options struct {
	CRDs     []manifests.CRD
	Etcd     etcd.Reader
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
func Run(ctx context.Context, clients *cluster.Clients, options Options) ([]Report, error) {
	c := checker{
		Options: options,
		Cluster: NewCluster(clients),
		servers: newServers(ctx, clients),
	}
	all, err := concurrently(ctx, options.CRDs, func(manifest manifests.CRD) (*facts, error) { return c.readCRD(ctx, manifest) })
	if err != nil {
		return nil, err
	}
	if err := c.findUsers(ctx, all); err != nil {
		return nil, err
	}
	reports, err := concurrently(ctx, all, func(f *facts) (Report, error) { return c.report(ctx, *f), nil })
	if err != nil {
		return reports, err
	}
	if len(c.Begun) > 0 { // Such a run may be given only some of the release's CRDs, and would miss the rest in the chart.
		return reports, nil
	}
	return c.findHelmDeletions(ctx, reports)
}

func (c checker) readCRD(ctx context.Context, manifest manifests.CRD) (*facts, error) {
	found := &facts{manifest: manifest}
	installed, err := c.CRD(ctx, manifest.Name)
	if err == nil {
		found.installed = installed
		found.live = plan.WithoutGuards(installed)
		found.begun = slices.Contains(c.Begun, manifest.Name) || crdmodel.From(installed).SpecOwnedBy(writer.FieldManager)
	} else if !apierrors.IsNotFound(err) {
		return nil, err
	}
	found.refusals = validateCRD(ctx, manifest.CustomResourceDefinition, found.live)
	return found, nil
}

// findUsers looks, once for all CRDs, for whatever else names the versions that depart.
func (c checker) findUsers(ctx context.Context, all []*facts) error {
	var affected []*facts
	var releases []*crdmodel.Definition
	var departing []schema.GroupVersionResource
	for _, f := range all {
		if f.live == nil || len(f.refusals) > 0 {
			continue
		}
		change := crdmodel.Comparison{Live: crdmodel.From(f.live), Next: crdmodel.From(f.manifest.CustomResourceDefinition)}
		departing = append(departing, unservedResources(change)...)
		if f.begun || len(change.Unserved()) > 0 || change.RemovesVersions() {
			affected = append(affected, f)
			releases = append(releases, change.Next)
		}
	}
	var heard traffic
	if len(c.Begun) == 0 {
		heard = c.servers.listen(ctx, departing)
	}
	found, err := c.references.Scan(ctx, releases, c.servers.vouch)
	for _, f := range affected {
		f.traffic = heard
		f.scan = &found
		f.references = found.ByCRD[f.manifest.Name]
	}
	return err
}

// report reads the objects of one CRD, and judges its release.
func (c checker) report(ctx context.Context, f facts) Report {
	if f.live == nil || slices.ContainsFunc(f.refusals, isMistake) {
		return judge(f)
	}
	// A release that leaves the spec as it is can harm no object, seen or not.
	applied := plan.AsApplied(f.live, f.manifest.CustomResourceDefinition)
	changesSpec := f.begun || !equality.Semantic.DeepEqual(f.live.Spec, applied.Spec)
	// Each object is looked up in etcd, but a scan for references still rests on lists.
	restsOnEtcd := c.Etcd != nil && f.scan == nil
	if changesSpec && !restsOnEtcd {
		f.doubts = c.servers.doubts(ctx, crdmodel.From(f.live))
	}
	f.objects = c.inspect(ctx, f, c.Webhooks)
	report := judge(f)
	if f.objects.webhookUnreachable() {
		// Perhaps only the API server can reach it. What that shows of the objects may be enough.
		f.objects = c.inspect(ctx, f, NoWebhooks)
		withoutWebhook := judge(f)
		if len(withoutWebhook.Plan.Obstacles) == 0 {
			report = withoutWebhook
		}
	}
	if report.Plan.Migrates() { // The migration would find an unchecked server only once the bridge is up.
		report.Plan.AddDoubts(c.servers.unchecked())
	}
	return report
}

// inspect hands every object to an inspection.
func (c checker) inspect(ctx context.Context, f facts, webhooks Webhooks) *inspection {
	live := crdmodel.From(f.live)
	in := newInspection(f, c.clients.Clock.Now(), func(next *crdmodel.Definition) simulate.Converter {
		change := crdmodel.Comparison{Live: live, Next: next}
		if !webhooks.mayCall(change) {
			return nil
		}
		return simulate.CallWebhook(c.clients.Config, change)
	})
	// Any other failure shows in the lists too, which need no permission to get.
	if err := c.reachWebhook(ctx, live); isWebhookGone(err) {
		in.finish(err)
		return in
	}
	sources := c.sources(live, c.Etcd)
	if in.needsWayBack() {
		storage := in.next.Storage().Name
		sources[simulate.WrittenBack] = c.writtenBackSource(live.Resource(storage), sources[storage])
	}
	err := readObjects(ctx, sources, func(object simulate.Object) { in.add(ctx, object) })
	in.finish(err)
	return in
}
