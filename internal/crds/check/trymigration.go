package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/pager"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

const (
	// sampleSize objects are tried even where no admission is listed, since some is configured in the servers' own files.
	sampleSize     = 3
	dryRunsAtOnce  = 16
	statusResource = "status"
)

// migrationTrial makes dry runs of one CRD's migration.
type migrationTrial struct {
	*Cluster
	resource    schema.GroupVersionResource
	subresource string
	// lasting has the versions that managedFields may go on naming.
	lasting []string

	mu       sync.Mutex
	problems plan.Problems
	// firstWords has what each webhook or policy said of the first object that it refused.
	firstWords map[string]string
}

// TryMigration makes the dry runs that can be made before a plan's first change, so that a missing permission, or admission
// that refuses or changes an object, stops the work before a bridge is up. What a schema refuses has been simulated.
func (c *Cluster) TryMigration(ctx context.Context, p plan.Plan, subresource string) ([]verdict.Finding, error) {
	live := crdmodel.From(p.Live)
	final, storage := live, ""
	for _, step := range p.Steps {
		if step.CRD != nil {
			final = crdmodel.From(step.CRD)
		}
		if step.Action == plan.Migrate {
			storage = cmp.Or(storage, final.Storage().Name)
		}
	}
	if !live.Serves(storage) {
		storage = live.ReadVersion()
	}
	if storage == "" {
		return nil, nil
	}
	trial := &migrationTrial{
		Cluster:     c,
		resource:    live.Resource(storage),
		subresource: subresource,
		lasting:     slices.DeleteFunc(live.VersionNames(), func(version string) bool { return slices.Contains(p.Relabelled, version) }),
		problems:    plan.Problems{},
		firstWords:  map[string]string{},
	}
	if err := trial.run(ctx, p.MeetsAdmission); err != nil {
		return nil, err
	}
	for _, objects := range trial.problems {
		slices.Sort(objects.Names)
	}
	dryRun := metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}
	_, trimErr := apierror.Retried(ctx, func() (*metav1.PartialObjectMetadata, error) {
		return c.clients.Metadata.Resource(crdmodel.CRDResource()).Patch(ctx, p.Name, types.MergePatchType, []byte("{}"), dryRun, statusResource)
	})
	return trial.problems.Findings(), trimErr
}

func (t *migrationTrial) run(ctx context.Context, everyObject bool) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(dryRunsAtOnce)
	first := pager.FromEtcd(sampleSize)
	if everyObject {
		first.Limit = pageSize
	}
	pages := pager.Pager[*metav1.PartialObjectMetadataList]{List: t.clients.Metadata.Resource(t.resource).List, First: first}
	for page, err := range pages.Pages(ctx) {
		if err != nil {
			return cmp.Or(group.Wait(), err)
		}
		for _, object := range page.Items {
			group.Go(func() error { return t.try(ctx, &object) })
		}
		if !everyObject {
			break
		}
	}
	return group.Wait()
}

func (t *migrationTrial) try(ctx context.Context, object *metav1.PartialObjectMetadata) error {
	name := cache.MetaObjectToName(object)
	relabels := len(crdmodel.ManagersOutside(object.ManagedFields, t.lasting...)) > 0
	subresource := t.subresource
	if relabels { // The server ignores the managedFields of a write to a subresource.
		subresource = ""
	}
	before, after, err := t.dryRun(ctx, t.resource, name, strings.Fields(subresource)...)
	var problems []plan.Problem
	switch denier := apierror.DeniedBy(err); {
	case err == nil:
		problems = mutations(before, after, true)
	case denier != "":
		_, _, statusErr := t.dryRun(ctx, t.resource, name, statusResource)
		problems = append(problems, refusedByAdmission(t.wordsOf(denier, err), statusErr == nil, relabels))
	case apierror.IsGone(err, t.resource.Resource, name.Name), apierror.Classify(err) == apierror.Refused:
	default:
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.problems.Add(name.String(), problems...)
	return nil
}

// wordsOf lets one finding stand for all the objects that a webhook or a policy refuses.
func (t *migrationTrial) wordsOf(denier string, err error) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	message := apierror.Message(err)
	t.firstWords[denier] = cmp.Or(t.firstWords[denier], message[max(strings.Index(message, denier), 0):])
	return t.firstWords[denier]
}

func refusedByAdmission(words string, statusPasses, relabels bool) plan.Problem {
	problem := plan.Problem{
		Verdict: verdict.Unsafe,
		Kind:    plan.KindRefused,
		Message: fmt.Sprintf("admission refuses the migration's write: %s", words),
		Remedy:  "Exempt these objects from it until this has ended",
	}
	switch {
	case statusPasses && relabels:
		problem.Kind = plan.KindManagersKept
		problem.Message += ". Through /status it passes, but leaves managedFields that fail every server-side apply afterwards"
	case statusPasses:
		problem.Kind = plan.KindOnlyThroughStatus
		problem.Message += ". Through /status it passes"
	}
	return problem
}
