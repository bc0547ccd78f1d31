package migrator

import (
	"context"
	"net/http"
	"sync"

	"github.com/svm-controller/svm-controller/internal/apierror"
	"github.com/svm-controller/svm-controller/internal/catalog"
	"github.com/svm-controller/svm-controller/internal/proof"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// probeCandidates is how many objects of a namespace are tried, since some may be refused.
const probeCandidates = 20

// probeLog remembers the objects that a probe rewrote, so that they are not reported as already current.
type probeLog struct {
	mu      sync.Mutex
	results map[string]result
}

func (p *probeLog) add(key string, probed result) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.results == nil {
		p.results = map[string]result{}
	}
	p.results[key] = probed
}

func (p *probeLog) credit(key string, now result) result {
	p.mu.Lock()
	defer p.mu.Unlock()
	if probed, ok := p.results[key]; ok && now.outcome == OutcomeCurrent {
		return probed
	}
	return now
}

// prober returns a function that writes one object through one API server,
// whose counters then show which key it writes. Successive calls take different
// objects, so that each server gets a stale one and really uses its key.
func (r *run) prober(t target) func(context.Context, *http.Client) (bool, error) {
	var w *writer
	calls := 0
	return func(ctx context.Context, pinned *http.Client) (bool, error) {
		if w == nil {
			w = r.newWriter(ctx, t)
		}
		w.client = r.client.Through(pinned)
		calls++
		failure := proof.ErrNoObjects
		for _, namespace := range r.request.scopes() {
			page, err := r.client.List(ctx, catalog.Path(t.resource.GVR, namespace), probeCandidates, "")
			if err != nil {
				return false, err
			}
			for i := range page.Items {
				object := gcmonitor.NewObject(&page.Items[(calls-1+i)%len(page.Items)].ObjectMeta)
				probed, err := w.visit(ctx, &job{object: object})
				switch {
				case err != nil && apierror.Classify(err) != apierror.Refused:
					return false, err
				case err != nil:
					failure = err
				case probed.outcome == OutcomeRewritten:
					r.probed.add(object.Key(), probed)
					return true, nil
				case probed.outcome == OutcomeCurrent:
					return false, nil
				}
			}
		}
		return false, failure
	}
}
