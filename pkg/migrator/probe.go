package migrator

import (
	"context"
	"net/http"

	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/apierror"
	"github.com/svm-controller/svm-controller/internal/catalog"
	"github.com/svm-controller/svm-controller/internal/evidence"
	"github.com/svm-controller/svm-controller/internal/metaclient"
	"github.com/svm-controller/svm-controller/internal/writer"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// probeCandidates is how many objects are tried, since some may be refused.
const probeCandidates = 20

// probeResults has the objects that a probe rewrote, by key, so that they are not reported
// as already current. It needs no lock: probes write one at a time, and never during a pass.
type probeResults map[string]writer.Result

// probe writes single objects through single API servers, whose counters then show which key they write.
type probe struct {
	target     target
	namespaces []string
	client     *metaclient.Client
	newWriter  func(context.Context, target) *writer.Writer
	results    probeResults
	writer     *writer.Writer // Made on first use.
	// candidates are listed once, since a list can move the counters that are being watched.
	candidates []gcmonitor.Object
}

// write takes a different object each time, so that each server gets a stale one and really uses its key.
func (p *probe) write(ctx context.Context, server *http.Client) (name cache.ObjectName, rewritten bool, err error) {
	if p.writer == nil {
		p.writer = p.newWriter(ctx, p.target)
	}
	p.writer.Client = p.client.Through(server)
	failure := evidence.ErrNoObjects
	for listed := false; ; {
		if len(p.candidates) == 0 && !listed {
			listed = true
			if err := p.list(ctx); err != nil {
				return name, false, err
			}
		}
		if len(p.candidates) == 0 {
			return name, false, failure
		}
		object := p.candidates[0]
		name, p.candidates = cache.NamespacedNameAsObjectName(object.NamespacedName()), p.candidates[1:]
		probed, err := p.writer.Try(ctx, &writer.Task{Object: object})
		switch {
		case err != nil && apierror.Classify(err) != apierror.Refused:
			return name, false, err
		case err != nil:
			failure = err
		case probed.Outcome == writer.Rewritten:
			p.results[object.Key()] = probed
			return name, true, nil
		case probed.Outcome == writer.Current:
			p.candidates = append(p.candidates, object)
			return name, false, nil
		}
	}
}

func (p *probe) list(ctx context.Context) error {
	for _, namespace := range p.target.resource.Scopes(p.namespaces) {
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
