// Package check tells, without changing anything, what a new release of a CRD would break, and what an earlier change
// has broken. It gathers facts from the cluster, tries the objects with package simulate, judges what it finds, and
// has package plan work out the steps.
package check

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/crds/manifests"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/crds/references"
	"github.com/svm-controller/svm-controller/internal/crds/simulate"
	"github.com/svm-controller/svm-controller/internal/engine/writer"
	"github.com/svm-controller/svm-controller/internal/etcd"
	"github.com/svm-controller/svm-controller/internal/verdict"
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
	Release  manifests.Release
	Etcd     etcd.Reader
	Webhooks Webhooks
	// Prepare and KeepManagers are as in plan.Mode.
	Prepare, KeepManagers bool
	Progress
}

// Progress is how far a run of upgrade has come. Its fields have the names of CRDs.
type Progress struct {
	// Begun has those whose upgrade is under way. With any, the clients are not listened for again.
	Begun []string
	// Migrated has those whose objects were migrated under their last bridge.
	Migrated []string
	// LastLook, if it is not nil, has the only ones to look at, for what has come to name an old version meanwhile.
	LastLook []string
}

// Result is the answer for a release.
type Result struct {
	// Reports has one for each CRD of the release, and then for each other that Helm would delete.
	Reports []Report
	// LeftOut names the installed CRDs that are in one of the release's API groups, and not in the release.
	LeftOut []string
}

type checker struct {
	Options
	*Cluster
	servers *servers
	scan    *references.Scan
}

// Run returns, for each CRD, what would go wrong if the release were installed, and the plan that takes the cluster to it.
func Run(ctx context.Context, clients *cluster.Clients, options Options) (Result, error) {
	c := checker{
		Options: options,
		Cluster: NewCluster(clients),
		servers: newServers(ctx, clients),
	}
	crds := slices.DeleteFunc(slices.Clone(c.Release.CRDs), func(crd manifests.CRD) bool {
		return c.LastLook != nil && !slices.Contains(c.LastLook, crd.Name)
	})
	all, err := concurrently(ctx, crds, func(manifest manifests.CRD) (*facts, error) { return c.readCRD(ctx, manifest) })
	if err != nil {
		return Result{}, err
	}
	var found references.Found
	c.scan = c.startScan(ctx, all, &found)
	installer := c.readInstaller(ctx)
	_, err = concurrently(ctx, all, func(f *facts) (*facts, error) {
		installer.judge(ctx, f)
		c.readObjects(ctx, f)
		return f, c.readSurroundings(ctx, f, installer)
	})
	if err != nil {
		return Result{}, err
	}
	found, err = c.scan.Finish(ctx)
	if err != nil {
		return Result{}, err
	}
	reports, err := concurrently(ctx, all, func(f *facts) (Report, error) { return c.report(ctx, *f), nil })
	if err != nil {
		return Result{}, err
	}
	reports, err = c.addHelmDeletions(ctx, reports, installer)
	if err == nil && len(reports) == 0 {
		err = verdict.InputError{Err: manifests.ErrNoCRD}
	}
	return Result{Reports: reports, LeftOut: installer.leftOut(reports)}, err
}

func (c checker) readCRD(ctx context.Context, manifest manifests.CRD) (*facts, error) {
	found := &facts{
		manifest:     manifest,
		mode:         plan.Mode{Prepare: c.Prepare, KeepManagers: c.KeepManagers, Migrated: slices.Contains(c.Migrated, manifest.Name)},
		surroundings: plan.Problems{},
	}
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

// startScan begins the search, once for all CRDs, for whatever else names the versions that depart. Its result is to go to found.
func (c checker) startScan(ctx context.Context, all []*facts, found *references.Found) *references.Scan {
	var affected []*facts
	var releases []*crdmodel.Definition
	var departing []schema.GroupVersionResource
	for _, f := range all {
		if f.live == nil || len(f.refusals) > 0 {
			continue
		}
		change := crdmodel.Comparison{Live: crdmodel.From(f.live), Next: crdmodel.From(f.manifest.CustomResourceDefinition)}
		departing = append(departing, unservedResources(change)...)
		if f.begun || c.LastLook != nil || len(change.Unserved()) > 0 || change.RemovesVersions() {
			affected = append(affected, f)
			releases = append(releases, change.Next)
		}
	}
	var heard traffic
	if len(c.Begun) == 0 {
		heard = c.servers.listen(ctx, departing)
	}
	for _, f := range affected {
		f.traffic = heard
		f.scan = found
	}
	return c.references.NewScan(releases, c.servers.vouch)
}

// readObjects reads those of one CRD, and shows them to the scan too.
func (c checker) readObjects(ctx context.Context, f *facts) {
	if f.live == nil || slices.ContainsFunc(f.refusals, isMistake) {
		return
	}
	live := crdmodel.From(f.live)
	// A release that leaves the spec as it is can harm no object, seen or not.
	applied := plan.AsApplied(f.live, f.manifest.CustomResourceDefinition)
	changesSpec := f.begun || !equality.Semantic.DeepEqual(f.live.Spec, applied.Spec)
	// Each object is looked up in etcd, but a scan for references still rests on lists.
	restsOnEtcd := c.Etcd != nil && f.scan == nil
	if changesSpec && !restsOnEtcd {
		f.doubts = c.servers.doubts(ctx, live)
	}
	if live.ReadVersion() == "" {
		f.objects = c.inspect(ctx, *f, c.Webhooks, func(metav1.Object) {})
		return
	}
	c.scan.Share(ctx, live.Resource(live.ReadVersion()), func(visit func(metav1.Object)) (complete bool) {
		f.objects = c.inspect(ctx, *f, c.Webhooks, visit)
		return f.objects.complete
	})
}

// report judges the release of one CRD.
func (c checker) report(ctx context.Context, f facts) Report {
	if f.scan != nil {
		f.references = f.scan.ByCRD[f.manifest.Name]
	}
	report := judge(f)
	if f.objects != nil && f.objects.webhookUnreachable() {
		// Perhaps only the API server can reach it. What that shows of the objects may be enough.
		f.objects = c.inspect(ctx, f, NoWebhooks, func(metav1.Object) {})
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

// inspect hands every object to an inspection, and to visit.
func (c checker) inspect(ctx context.Context, f facts, webhooks Webhooks, visit func(metav1.Object)) *inspection {
	live := crdmodel.From(f.live)
	in := newInspection(f, c.clients.Clock.Now(), func(next *crdmodel.Definition) simulate.Converter {
		change := crdmodel.Comparison{Live: live, Next: next}
		if !webhooks.mayCall(change) {
			return nil
		}
		return simulate.CallWebhook(c.clients.Config, change)
	})
	// Any other failure shows in the lists too, which need no permission to get.
	if err := c.reachWebhook(ctx, live); isWebhookGone(err) || isWebhookUntrusted(err) {
		in.finish(err)
		return in
	}
	sources := c.sources(live, c.Etcd)
	if in.needsWayBack() {
		storage := in.next.Storage().Name
		sources[simulate.WrittenBack] = c.writtenBackSource(live.Resource(storage), sources[storage])
	}
	fullest := in.live.FullestVersion()
	if fullest != "" {
		maps.DeleteFunc(sources, func(key string, _ source) bool { return key != fullest && key != simulate.InEtcd })
	}
	var viewErr error
	err := readObjects(ctx, sources, func(object simulate.Object) {
		if err := in.live.AddViews(ctx, object, fullest); err != nil {
			viewErr = err
			return
		}
		visit(object[live.ReadVersion()])
		in.add(ctx, object)
	})
	in.finish(cmp.Or(err, viewErr))
	return in
}
