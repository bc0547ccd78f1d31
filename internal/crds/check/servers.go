package check

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/cluster/poll"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// listenPeriod is how long the API servers' counters are watched for requests.
const listenPeriod = 2 * time.Second

// servers asks the API servers themselves who calls them, and whether their lists are whole. It scrapes them at its first use.
type servers struct {
	clock  clock.Clock
	scrape func() (*apiservers.Scrape, error)
	// checking keeps one comparison from moving the counters that another reads.
	checking sync.Mutex
}

// newServers returns servers that can be asked for as long as ctx lasts.
func newServers(ctx context.Context, clients *cluster.Clients) *servers {
	scrape := func() (*apiservers.Scrape, error) {
		scrape, err := clients.Servers.Scrape(ctx, clients.Clock.Now())
		if err == nil && scrape.Unreached > 0 { // It may only just have stopped.
			return clients.Servers.AwaitUnreached(ctx)
		}
		return scrape, err
	}
	return &servers{
		clock:  clients.Clock,
		scrape: sync.OnceValues(func() (*apiservers.Scrape, error) { return apierror.Retried(ctx, scrape) }),
	}
}

// unchecked returns a problem unless every live API server was reached.
func (s *servers) unchecked() []plan.Problem {
	const prefix = "the API servers could not be checked: "
	problem := plan.Problem{Verdict: verdict.Unknown, Kind: assurance.KindServersUnchecked}
	scrape, err := s.scrape()
	switch {
	case err != nil:
		problem.Message = prefix + apierror.Message(err)
	case scrape.Gap != "":
		problem.Message = prefix + scrape.Gap
		problem.Remedy = scrape.GapRemedy()
	default:
		return nil
	}
	return []plan.Problem{problem}
}

// checkLists must come before the lists that it vouches for. A restore of etcd can leave a watch cache without some objects.
func (s *servers) checkLists(ctx context.Context, resource schema.GroupVersionResource) verdict.Finding {
	s.checking.Lock()
	defer s.checking.Unlock()
	scrape, err := s.scrape()
	if err != nil {
		return listsUnproven(resource, err)
	}
	// CheckLists leaves outages to its caller, and a server that has just lost etcd throttles lists for a moment.
	finding, err := apierror.Retried(ctx, func() (verdict.Finding, error) { return scrape.CheckLists(ctx, resource, nil) })
	if err != nil {
		return listsUnproven(resource, err)
	}
	return finding
}

func listsUnproven(resource schema.GroupVersionResource, cause error) verdict.Finding {
	return verdict.Finding{
		Verdict: verdict.Unknown,
		Kind:    apiservers.KindListsUnproven,
		Message: fmt.Sprintf("the lists of %s could not be compared with etcd: %s", resource.GroupResource(), apierror.Message(cause)),
	}
}

// doubts returns what keeps a verdict from resting on the lists of a CRD's objects.
func (s *servers) doubts(ctx context.Context, crd *crdmodel.Definition) []plan.Problem {
	if crd.ReadVersion() == "" {
		return nil
	}
	lists := s.checkLists(ctx, crd.Resource(crd.ReadVersion()))
	unchecked := s.unchecked()
	sameCause := lists.Kind == apiservers.KindListsUnproven && len(unchecked) > 0
	if lists.Verdict == verdict.Fine || sameCause {
		return unchecked
	}
	return append(unchecked, problemOf(lists))
}

// vouch is checkLists for a scan of every resource. Without metrics nothing could be shown, which is said once, by unchecked.
func (s *servers) vouch(ctx context.Context, resource schema.GroupVersionResource) verdict.Finding {
	scrape, err := s.scrape()
	if err != nil || scrape.NoMetrics {
		return verdict.Finding{Verdict: verdict.Fine}
	}
	return s.checkLists(ctx, resource)
}

func problemOf(finding verdict.Finding) plan.Problem {
	return plan.Problem{Verdict: finding.Verdict, Kind: finding.Kind, Message: finding.Message, Remedy: finding.Remedy.Action}
}

// traffic is what clients ask of the API servers.
type traffic struct {
	before, after map[schema.GroupVersionResource]apiservers.Traffic
	// gap says which servers were not heard.
	gap string
	// blind means that none was.
	blind bool
}

// listen must come before our own reads, which would count too.
func (s *servers) listen(ctx context.Context, resources []schema.GroupVersionResource) traffic {
	if len(resources) == 0 {
		return traffic{}
	}
	scrape, err := s.scrape()
	if err != nil {
		return traffic{gap: err.Error(), blind: true}
	}
	if scrape.NoMetrics {
		return traffic{gap: scrape.Gap, blind: true}
	}
	heard, err := s.countTwice(ctx, scrape, resources)
	if err != nil {
		return traffic{gap: err.Error(), blind: true}
	}
	return heard
}

// countTwice spares itself the wait and the second count if none of the resources has ever been called.
func (s *servers) countTwice(ctx context.Context, scrape *apiservers.Scrape, resources []schema.GroupVersionResource) (traffic, error) {
	count := func() (map[schema.GroupVersionResource]apiservers.Traffic, error) { return scrape.Traffic(ctx) }
	before, err := apierror.Retried(ctx, count)
	if err != nil {
		return traffic{}, err
	}
	wasCalled := func(resource schema.GroupVersionResource) bool { return before[resource] != apiservers.Traffic{} }
	if !slices.ContainsFunc(resources, wasCalled) {
		return traffic{before: before, after: before, gap: scrape.Gap}, nil
	}
	if err := poll.Sleep(ctx, s.clock, listenPeriod); err != nil {
		return traffic{}, err
	}
	after, err := apierror.Retried(ctx, count)
	return traffic{before: before, after: after, gap: scrape.Gap}, err
}
