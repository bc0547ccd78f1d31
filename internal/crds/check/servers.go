package check

import (
	"context"
	"fmt"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// servers asks the API servers themselves who calls them, and whether their lists are whole. It scrapes them at its first use.
type servers struct {
	pool   *apiservers.Pool
	clock  clock.Clock
	scrape func() (*apiservers.Scrape, error)
	// checking keeps one comparison from moving the counters that another reads.
	checking sync.Mutex
}

// openServers returns servers that must be closed, and that are asked for as long as ctx lasts.
func (c *Cluster) openServers(ctx context.Context, clock clock.Clock) *servers {
	s := &servers{pool: apiservers.NewPool(c.clients.Config, clock), clock: clock}
	s.scrape = sync.OnceValues(func() (*apiservers.Scrape, error) {
		return apierror.Retried(ctx, func() (*apiservers.Scrape, error) {
			scrape, err := s.pool.Scrape(ctx, clock.Now())
			if err == nil && scrape.Unreached > 0 { // It may only just have stopped.
				return s.pool.AwaitUnreached(ctx)
			}
			return scrape, err
		})
	})
	return s
}

func (s *servers) close() { s.pool.Close() }

// unchecked returns a problem unless every live API server was reached.
func (s *servers) unchecked() []problem {
	p := problem{verdict: verdict.Unknown, reason: assurance.KindServersUnchecked}
	const prefix = "the API servers could not be checked: "
	scrape, err := s.scrape()
	switch {
	case err != nil:
		p.message = prefix + apierror.Message(err)
	case scrape.Gap != "":
		p.message, p.remedy = prefix+scrape.Gap, scrape.GapRemedy()
	default:
		return nil
	}
	return []problem{p}
}

// checkLists must come before the lists that it vouches for. A restore of etcd can leave a watch cache without some objects.
func (s *servers) checkLists(ctx context.Context, resource schema.GroupVersionResource) verdict.Finding {
	s.checking.Lock()
	defer s.checking.Unlock()
	var finding verdict.Finding
	scrape, err := s.scrape()
	if err == nil {
		finding, err = apierror.Retried(ctx, func() (verdict.Finding, error) { return scrape.CheckLists(ctx, resource, nil) })
	}
	if err != nil {
		message := fmt.Sprintf("the lists of %s could not be compared with etcd: %s", resource.GroupResource(), apierror.Message(err))
		return verdict.Finding{Verdict: verdict.Unknown, Kind: apiservers.KindListsUnproven, Message: message}
	}
	return finding
}

// doubts returns what keeps a verdict from resting on the lists of a CRD's objects. withEtcd means that each is looked up there anyway.
func (s *servers) doubts(ctx context.Context, d *crdmodel.Definition, withEtcd bool) []problem {
	if withEtcd || d.ReadVersion() == "" {
		return nil
	}
	lists := s.checkLists(ctx, d.Resource(d.ReadVersion()))
	unchecked := s.unchecked()
	if lists.Verdict == verdict.Fine || lists.Kind == apiservers.KindListsUnproven && len(unchecked) > 0 { // That has the same cause.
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

func problemOf(f verdict.Finding) problem {
	return problem{verdict: f.Verdict, reason: f.Kind, message: f.Message, remedy: f.Remedy.Action}
}
