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

// probeCandidates is how many objects are tried, since some may be refused.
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

// probe writes single objects through single API servers, whose counters then show which key they write.
type probe struct {
	*run
	target target
	writer *writer
	// candidates are listed once, since a list can move the counters that are being watched.
	candidates []gcmonitor.Object
}

// touch takes a different object each time, so that each server gets a stale one and really uses its key.
func (p *probe) touch(ctx context.Context, pinned *http.Client) (rewritten bool, err error) {
	if p.writer == nil {
		p.writer = p.newWriter(ctx, p.target)
	}
	p.writer.client = p.client.Through(pinned)
	failure := proof.ErrNoObjects
	for listed := false; ; {
		if len(p.candidates) == 0 && !listed {
			listed = true
			if err := p.list(ctx); err != nil {
				return false, err
			}
		}
		if len(p.candidates) == 0 {
			return false, failure
		}
		object := p.candidates[0]
		p.candidates = p.candidates[1:]
		probed, err := p.writer.visit(ctx, &job{object: object})
		switch {
		case err != nil && apierror.Classify(err) != apierror.Refused:
			return false, err
		case err != nil:
			failure = err
		case probed.outcome == OutcomeRewritten:
			p.probed.add(object.Key(), probed)
			return true, nil
		case probed.outcome == OutcomeCurrent:
			p.candidates = append(p.candidates, object)
			return false, nil
		}
	}
}

func (p *probe) list(ctx context.Context) error {
	for _, namespace := range p.target.resource.Scopes(p.request.Namespaces) {
		page, err := p.client.List(ctx, catalog.Path(p.target.resource.GVR, namespace), probeCandidates, "")
		if err != nil {
			return err
		}
		for i := range page.Items {
			p.candidates = append(p.candidates, gcmonitor.NewObject(&page.Items[i].ObjectMeta))
		}
		if len(p.candidates) >= probeCandidates {
			break
		}
	}
	return nil
}
