package check

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/crds/simulate"
	"github.com/svm-controller/svm-controller/internal/etcd"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// RepairOptions say what the plan of one CRD's repair may use.
type RepairOptions struct {
	// Older, if not nil, is an earlier release of the CRD.
	Older *crdmodel.CRD
	// Etcd may be nil.
	Etcd etcd.Reader
	// Guess adds the losses that only a webhook could confirm. Without it, the migration refuses those objects.
	Guess bool
}

// PlanRepair plans the repair of one CRD, and reads what it can of the objects to say what that would lose.
func (c *Cluster) PlanRepair(ctx context.Context, diagnosis Diagnosis, live *crdmodel.CRD, options RepairOptions) (plan.Plan, error) {
	repair := plan.NewRepair(diagnosis.damage(), live, options.Older)
	result := repair.Plan()
	if len(result.Steps) == 0 || len(result.Obstacles) > 0 {
		return result, nil
	}
	servers := newServers(ctx, c.clients)
	var users []verdict.Finding
	if len(repair.Departing()) > 0 && !repair.UnblocksDeletion() {
		var err error
		users, err = c.findUsersOfRepair(ctx, repair, servers)
		if err != nil {
			return result, err
		}
	}
	unreachable := c.tryWebhook(ctx, repair)
	result = repair.Plan() // The references and the webhook are known by now.
	result.Obstacles = append(result.Obstacles, unreachable...)
	if len(result.Steps) == 0 { // Someone else has mended the references meanwhile.
		return result, nil
	}
	if result.Migrates() {
		result.AddDoubts(servers.unchecked())
		if !result.Unreadable && options.Etcd == nil {
			result.AddDoubts(servers.doubts(ctx, crdmodel.From(live)))
		}
	}
	losses, err := c.lossesOfRepair(ctx, repair, result, options)
	if err != nil {
		result.Obstacles = append(result.Obstacles, unread(err).Finding())
	}
	result.Steps[0].Loses = slices.Concat(result.Steps[0].Loses, losses, lossesInRecords(ctx, result.Steps), users)
	return result, ctx.Err()
}

// tryWebhook lets the repair use its CRD's webhook if that answers, and returns a finding if one that
// the repair brings does not. It sends no object of the user's.
func (c *Cluster) tryWebhook(ctx context.Context, repair *plan.Repair) []verdict.Finding {
	change := crdmodel.Comparison{Live: crdmodel.From(repair.Live), Next: crdmodel.From(repair.Mending)}
	borrowed := !change.SameConversion()
	matters := borrowed || len(repair.References.Records) > 0
	if !change.Next.ConvertsByWebhook() || !matters {
		return nil
	}
	empty := &unstructured.Unstructured{}
	empty.SetGroupVersionKind(change.Next.Kind().WithVersion(change.Next.Storage().Name))
	empty.SetName("probe")
	versions := change.Next.VersionNames()
	convert := simulate.CallWebhook(c.clients.Config, change)
	_, err := convert(ctx, empty, versions[len(versions)-1])
	switch {
	case !errors.Is(err, simulate.ErrUnreachable):
		repair.Convert = convert
	case borrowed:
		return []verdict.Finding{notChecked(err.Error()).Finding()}
	}
	return nil
}

// findUsersOfRepair scans for references again, since the diagnosis passed over those to a version that is still served.
// It returns what stands against ceasing to serve the versions that clients have had.
func (c *Cluster) findUsersOfRepair(ctx context.Context, repair *plan.Repair, servers *servers) ([]verdict.Finding, error) {
	name := repair.Live.Name
	change := crdmodel.Comparison{Live: crdmodel.From(repair.Live), Next: crdmodel.From(repair.Left())}
	var heard traffic
	if repair.WebhookGone {
		heard = servers.listen(ctx, unservedResources(change))
	}
	found, err := c.references.NewScan([]*crdmodel.Definition{change.Next}, servers.vouch).Finish(ctx)
	repair.References = found.ByCRD[name]
	if err != nil || !repair.WebhookGone { // A version that was put back had no clients.
		return nil, err
	}
	// Its own objects are scanned once they can be listed.
	found.Unreadable = slices.DeleteFunc(found.Unreadable, func(unreadable string) bool { return unreadable == name })
	var findings []verdict.Finding
	policies := judgePolicies(change, found.Policies, broughtPolicies{}).Sorted()
	for _, problem := range slices.Concat(judgeTraffic(change, heard), notScanned(found), policies) {
		if problem.Verdict == verdict.Fine {
			continue
		}
		if problem.Kind == plan.KindClientsInUse {
			problem.Remedy = plan.RemedyStartWebhook
		}
		if problem.Kind != apiservers.KindCacheDiffers {
			problem.Kind = plan.KindVersionUnserved // repair has no --allow-unsafe, and --allow-field-loss allows this kind.
		}
		findings = append(findings, problem.Finding())
	}
	return findings, nil
}

func (c *Cluster) lossesOfRepair(
	ctx context.Context, repair *plan.Repair, steps plan.Plan, options RepairOptions,
) ([]verdict.Finding, error) {
	switch {
	case repair.UnblocksDeletion():
		unread, err := c.salvage(ctx, crdmodel.From(repair.Live), options.Etcd, func(*unstructured.Unstructured) {})
		return notSaved(unread, options.Etcd != nil), err
	case repair.WebhookGone && len(repair.Departing()) > 0:
		return c.lossesWithoutWebhook(ctx, repair, options.Etcd)
	case steps.MigratesNow():
		return c.lossesInMigration(ctx, repair, options)
	}
	return nil, nil
}

// lossesWithoutWebhook names the managers whose version would cease to be served, and what they would cease to own.
func (c *Cluster) lossesWithoutWebhook(ctx context.Context, repair *plan.Repair, reader etcd.Reader) ([]verdict.Finding, error) {
	mending := crdmodel.WithSchemas(repair.Mending)
	departing := repair.Departing()
	problems := plan.Problems{}
	unread, err := c.salvage(ctx, crdmodel.From(repair.Live), reader, func(item *unstructured.Unstructured) {
		found := lostOwnership(mending, item, repair.Relabels)
		for _, manager := range crdmodel.ManagersOutside(item.GetManagedFields()) {
			if slices.Contains(departing, manager.Version) {
				found = append(found, plan.Problem{
					Verdict: verdict.Unsafe,
					Kind:    plan.KindVersionUnserved,
					Message: fmt.Sprintf("%q writes %s, which would no longer be served", manager.Name, manager.Version),
					Remedy:  plan.RemedyStartWebhook,
				})
			}
		}
		problems.Add(cache.MetaObjectToName(item).String(), found...)
	})
	if len(unread) > 0 {
		unknownWriters := plan.Problem{
			Verdict: verdict.Unknown,
			Kind:    plan.KindVersionUnserved,
			Message: "some objects cannot be read, so it is not known who writes them through " + plan.List(departing),
			Remedy:  "Add --etcd-servers",
		}
		problems[unknownWriters] = plan.AffectedOf(unread)
	}
	return problems.Findings(), err
}

// lossesInMigration names the fields that the migration would drop, and the ownership that it could not follow.
func (c *Cluster) lossesInMigration(ctx context.Context, repair *plan.Repair, options RepairOptions) ([]verdict.Finding, error) {
	under := simulate.New(crdmodel.WithSchemas(plan.WithoutGuards(repair.Live)), nil)
	storage := under.Storage().Name
	guessed := under.ConvertsByWebhook()
	problems := plan.Problems{}
	err := readObjects(ctx, c.sources(under.Definition, options.Etcd), func(object simulate.Object) {
		shown := object[under.ReadVersion()]
		found := lostOwnership(under.Definition, shown, repair.Relabels)
		for _, form := range under.StoredForms(object, true) {
			if form.Content == nil || guessed && !options.Guess {
				continue
			}
			lost, _ := under.Replaying(object).Lost(ctx, form.Content, storage) // The migration refuses what it cannot see.
			for _, name := range lost.Names() {
				loss := lossInMigration(name, storage, guessed)
				loss.Kind = plan.KindPruned
				found = append(found, loss)
			}
		}
		problems.Add(cache.MetaObjectToName(shown).String(), found...)
	})
	return problems.Findings(), err
}
