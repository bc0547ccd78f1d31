package apiservers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/retry"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// The kinds of finding that CheckLists returns.
const (
	// KindCacheDiffers is a watch cache that is seen to differ from etcd.
	KindCacheDiffers verdict.Kind = "WatchCacheDiffers"
	// KindListsUnproven is a watch cache that could not be compared with etcd.
	KindListsUnproven verdict.Kind = "ListsUnproven"
)

// CheckLists finds out whether the servers list a resource as etcd has it. A restore of etcd under a running server
// leaves its watch cache as it was, and lists come from there. Fine covers the lists that are made afterwards and
// begin with metaclient.FirstPageToken. It is for resources in kube-apiserver's own etcd, not for aggregated APIs.
//
// No namespaces means all. It makes no request unless a server may have lost etcd. An error is an outage.
func (s *Scrape) CheckLists(ctx context.Context, resource schema.GroupVersionResource, namespaces []string) (verdict.Finding, error) {
	if len(namespaces) == 0 {
		namespaces = []string{""}
	}
	compared := false
	for i, server := range s.Servers {
		proof := cacheProof{
			started:    server.Started,
			cutWatches: server.cutWatches,
			scope:      fmt.Sprint(resource.GroupResource(), namespaces),
		}
		sound := !server.LostEtcd || s.proven.caches.has(proof)
		if sound && !s.NoMetrics {
			continue
		}
		var err error
		if !s.Spread || !compared { // Behind a balancer that spreads requests, one comparison goes to every server.
			err = retry.OnError(retry.DefaultBackoff, mayPass, func() error {
				return compareWithEtcd(ctx, s.Conns[i].Metadata.Resource(resource), namespaces, s.Tries())
			})
			compared = true
		}
		// A difference is evidence by itself. Agreement is not, since the cache may have answered both lists.
		if err == nil {
			err = s.confirmEtcdAnswered(ctx, i, resource.GroupResource())
		}
		if err != nil {
			return s.explainCache(server, resource.GroupResource(), err)
		}
		if server.cutWatches > 0 { // Otherwise nothing would show the next cut.
			s.proven.caches.add(proof)
		}
	}
	return verdict.Finding{Verdict: verdict.Fine}, nil
}

// mayPass keeps a single failed request, or an expired page, from costing the answer.
func mayPass(err error) bool { return apierror.Classify(err) == apierror.Unexplained }

// confirmEtcdAnswered shows that a server takes our lists to etcd. That follows from its
// code, so one scrape of each process is enough, however many resources are compared.
func (s *Scrape) confirmEtcdAnswered(ctx context.Context, server int, resource schema.GroupResource) error {
	if s.NoMetrics {
		return errors.New(s.Gap)
	}
	was := s.Servers[server]
	if s.proven.listsFromEtcd.has(was.Started) {
		return nil
	}
	after, err := s.Again(ctx)
	if err != nil {
		return err
	}
	store := catalog.Store(resource).String()
	if after.Servers[server].etcdLists[store] <= was.etcdLists[store] {
		return errors.New("apiserver_storage_list_total does not show that etcd answered a list")
	}
	s.proven.listsFromEtcd.add(was.Started)
	return nil
}

func (s *Scrape) explainCache(server Server, resource schema.GroupResource, cause error) (verdict.Finding, error) {
	name := server.Name()
	if server.Hostname != "" {
		name = "the API server on " + server.Hostname
	}
	if s.Spread {
		name = "an API server"
	}
	if difference, differs := errors.AsType[cacheDiffers](cause); differs {
		return verdict.Finding{
			Verdict: verdict.Unknown,
			Kind:    KindCacheDiffers,
			Message: fmt.Sprintf("%s does not list %s as etcd has them, so etcd was restored under it: %s", name, resource, difference),
			Remedy:  verdict.Remedy{Action: "To renew its watch cache, restart the API server"},
		}, nil
	}
	if apierror.IsOutage(cause) {
		return verdict.Finding{}, cause
	}
	finding := verdict.Finding{
		Verdict: verdict.Unknown,
		Kind:    KindListsUnproven,
		Message: fmt.Sprintf("%s may have lost etcd since it started, and after a restore its lists of %s could lack objects: %s",
			name, resource, apierror.Message(cause)),
		Remedy: verdict.Remedy{Action: "Give --etcd-servers, or restart the API server"},
	}
	if s.NoMetrics {
		finding.Remedy.Action = s.GapRemedy()
	}
	return finding, nil
}

// proven is what CheckLists has shown. It saves each later step, and each later migration, from showing it again.
type proven struct {
	caches recentSet[cacheProof]
	// listsFromEtcd has the start time of each process that was seen to take our lists to etcd.
	listsFromEtcd recentSet[float64]
}

// cacheProof is a watch cache that agreed with etcd. It goes on agreeing until the server's next watch is cut.
type cacheProof struct {
	started    float64
	cutWatches int
	// scope is the resource and the namespaces that were compared.
	scope string
}

const maxRecent = 1000

// recentSet holds the last maxRecent values that were added. It is safe for concurrent use.
type recentSet[T comparable] struct {
	mu     sync.Mutex
	values []T
}

func (s *recentSet[T]) has(value T) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Contains(s.values, value)
}

func (s *recentSet[T]) add(value T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.values) == maxRecent {
		s.values = s.values[1:]
	}
	s.values = append(s.values, value)
}
