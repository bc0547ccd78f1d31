package check

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/etcd"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// RepairOptions say what the plan of one CRD's repair may use.
type RepairOptions struct {
	// Older, if not nil, is an earlier release of the CRD.
	Older *CRD
	// Etcd may be nil.
	Etcd  etcd.Reader
	Clock clock.Clock
	// Guess adds the losses that only a webhook could confirm. Without it, the migration refuses those objects.
	Guess bool
}

// PlanRepair plans the repair of one CRD, and reads what it can of the objects to say what that would lose.
func (c *Cluster) PlanRepair(ctx context.Context, d Diagnosis, live *CRD, o RepairOptions) (Plan, error) {
	r := newRepair(d, live, o.Older)
	p := r.plan()
	if len(p.Steps) == 0 || len(p.Obstacles) > 0 {
		return p, nil
	}
	servers := c.openServers(ctx, o.Clock)
	defer servers.close()
	var users []verdict.Finding
	if len(r.departing()) > 0 && !r.unblocksDeletion() {
		var err error
		if users, err = c.findUsersOfRepair(ctx, r, servers); err != nil {
			return p, err
		}
	}
	unreachable := c.tryWebhook(ctx, r)
	p = r.plan()
	p.Obstacles = append(p.Obstacles, unreachable...)
	if len(p.Steps) == 0 { // Someone else has mended the references meanwhile.
		return p, nil
	}
	if p.Migrates() {
		p.addDoubts(servers.unchecked())
	}
	if p.Migrates() && !p.Unreadable {
		p.addDoubts(servers.doubts(ctx, crdmodel.From(live), o.Etcd != nil))
	}
	losses, err := c.lossesOfRepair(ctx, r, p, o)
	if err != nil {
		p.Obstacles = append(p.Obstacles, unread(err).finding(affected{}))
	}
	p.Steps[0].Loses = slices.Concat(p.Steps[0].Loses, losses, users)
	return p, ctx.Err()
}

// tryWebhook lets the repair use its CRD's webhook if that answers, and returns a finding if one that
// the repair brings does not. It sends no object of the user's.
func (c *Cluster) tryWebhook(ctx context.Context, r *repair) []verdict.Finding {
	change := crdmodel.Comparison{Live: crdmodel.From(r.live), Next: crdmodel.From(r.mending)}
	if !change.Next.ConvertsByWebhook() || change.SameConversion() && len(r.References.Records) == 0 {
		return nil
	}
	empty := &unstructured.Unstructured{}
	empty.SetGroupVersionKind(change.Next.Kind().WithVersion(change.Next.Storage().Name))
	empty.SetName("probe")
	versions := change.Next.VersionNames()
	convert := callWebhook(c.clients.Config, change)
	_, err := convert(ctx, empty, versions[len(versions)-1])
	switch {
	case !errors.Is(err, errUnreachable):
		r.convert = convert
	case !change.SameConversion():
		return []verdict.Finding{problem{verdict: verdict.Unknown, reason: ReasonNotChecked, message: err.Error()}.finding(affected{})}
	}
	return nil
}

// findUsersOfRepair scans for references again, since the diagnosis passed over those to a version that is served for now.
// It returns what stands against no longer serving the versions that clients have had.
func (c *Cluster) findUsersOfRepair(ctx context.Context, r *repair, servers *servers) ([]verdict.Finding, error) {
	change := crdmodel.Comparison{Live: crdmodel.From(r.live), Next: crdmodel.From(r.left())}
	var heard traffic
	if r.WebhookGone {
		var resources []schema.GroupVersionResource
		for _, version := range r.departing() {
			resources = append(resources, change.Live.Resource(version))
		}
		heard = servers.listen(ctx, resources)
	}
	found, err := c.references.Scan(ctx, []*crdmodel.Definition{change.Next}, servers.vouch)
	r.References = found.ByCRD[r.Name]
	if err != nil || !r.WebhookGone { // A version that was put back had no clients.
		return nil, err
	}
	// Its own objects are scanned once they can be listed.
	found.Unreadable = slices.DeleteFunc(found.Unreadable, func(name string) bool { return name == r.Name })
	var findings []verdict.Finding
	for _, p := range slices.Concat(judgeTraffic(change, heard), notScanned(found)) {
		if p.verdict != verdict.Fine {
			if p.reason != apiservers.KindCacheDiffers {
				p.reason = ReasonVersionUnserved
			}
			findings = append(findings, p.finding(affected{}))
		}
	}
	return findings, nil
}

func (c *Cluster) lossesOfRepair(ctx context.Context, r *repair, p Plan, o RepairOptions) ([]verdict.Finding, error) {
	switch {
	case r.unblocksDeletion():
		unread, err := c.salvage(ctx, crdmodel.From(r.live), o.Etcd, func(*unstructured.Unstructured) {})
		return notSaved(unread, o.Etcd != nil), err
	case r.WebhookGone && len(r.departing()) > 0:
		return c.lossesWithoutWebhook(ctx, r, o.Etcd)
	case p.MigratesNow():
		return c.lossesInMigration(ctx, r, o)
	}
	return nil, nil
}

// lossesWithoutWebhook names the managers whose version would no longer be served, and what they would cease to own.
func (c *Cluster) lossesWithoutWebhook(ctx context.Context, r *repair, reader etcd.Reader) ([]verdict.Finding, error) {
	under, departing, problems := newRelease(crdmodel.WithSchemas(r.mending), nil), r.departing(), objectsByProblem{}
	unread, err := c.salvage(ctx, crdmodel.From(r.live), reader, func(item *unstructured.Unstructured) {
		found := under.lostOwnership(item, r.relabels)
		for _, manager := range crdmodel.ManagersOutside(item.GetManagedFields()) {
			if slices.Contains(departing, manager.Version) {
				found = append(found, problem{
					verdict: verdict.Unsafe,
					reason:  ReasonVersionUnserved,
					message: fmt.Sprintf("%q writes %s, which would no longer be served", manager.Name, manager.Version),
					remedy:  remedyStartWebhook,
				})
			}
		}
		problems.add(cache.MetaObjectToName(item).String(), found)
	})
	if len(unread) > 0 {
		problems[problem{
			verdict: verdict.Unknown,
			reason:  ReasonVersionUnserved,
			message: "some objects cannot be read, so it is not known who writes them through " + list(departing),
			remedy:  "Add --etcd-servers",
		}] = affectedBy(unread)
	}
	return problems.findings(), err
}

// lossesInMigration names the fields that the migration would drop, and the ownership that it could not follow.
func (c *Cluster) lossesInMigration(ctx context.Context, r *repair, o RepairOptions) ([]verdict.Finding, error) {
	under, problems := newRelease(crdmodel.WithSchemas(withoutGuards(r.live)), nil), objectsByProblem{}
	storage := under.Storage().Name
	err := readObjects(ctx, c.sources(under.Definition, o.Etcd), func(views object) {
		shown := views[under.ReadVersion()]
		found := under.lostOwnership(shown, r.relabels)
		for _, form := range storedForms(under, views, true) {
			if form.content == nil || under.ConvertsByWebhook() && !o.Guess {
				continue
			}
			lost, _ := under.replaying(views).lost(ctx, form.content, storage) // The migration refuses what it cannot see.
			for _, name := range lost.names() {
				loss := lossInMigration(name, storage, under.ConvertsByWebhook())
				loss.reason = ReasonPruned
				found = append(found, loss)
			}
		}
		problems.add(cache.MetaObjectToName(shown).String(), found)
	})
	return problems.findings(), err
}
