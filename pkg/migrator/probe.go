package migrator

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/assurance/evidence"
	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
	"github.com/svm-controller/svm-controller/internal/cluster/pager"
	"github.com/svm-controller/svm-controller/internal/engine/writer"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

const (
	probePageSize = 20
	// maxProbeRefusals is how many objects are tried for one that may be written.
	maxProbeRefusals = 500
	// After maxProbeHangs objects have hung, the next is waited for.
	maxProbeHangs = 4
	probePatience = 3 * time.Second
)

var errCandidatesChanged = apierror.Outage{Err: errors.New("other clients wrote or deleted each object that was to show the write key")}

var errHangs = errors.New("the API server does not answer the test write that shows its key")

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
	// scope and token are where the next page of candidates begins.
	scope int
	token string
	hung  int
}

// write takes a different object each time, so that each server gets a stale one and really uses its key.
func (p *probe) write(ctx context.Context, server *http.Client) (name cache.ObjectName, rewritten bool, err error) {
	if p.writer == nil {
		p.writer = p.newWriter(ctx, p.target)
	}
	p.writer.Client = p.client.Through(server)
	var refusal error
	relisted := false
	for range maxProbeRefusals {
		if err := p.listMore(ctx); err != nil {
			return name, false, err
		}
		if len(p.candidates) == 0 && refusal == nil && !relisted { // Those that an earlier call has used are no longer as listed.
			p.scope = 0
			relisted = true
			continue
		}
		if len(p.candidates) == 0 {
			return name, false, noneWritten(name, refusal)
		}
		object := p.candidates[0]
		p.candidates = p.candidates[1:]
		name = cache.NamespacedNameAsObjectName(object.NamespacedName())
		probed, err := p.try(ctx, object)
		switch {
		case errors.Is(err, errHangs):
			p.skipNeighbours(object)
		case err != nil && apierror.Classify(err) != apierror.Refused:
			return name, false, err
		case err != nil:
			refusal = err
		case probed.Outcome == writer.Failed:
			refusal = errors.New(object.Key() + ": " + probed.Notes[0].Message)
		case probed.Outcome == writer.Rewritten:
			p.results[object.Key()] = probed
			return name, true, nil
		case probed.Outcome == writer.Current:
			p.candidates = append(p.candidates, object)
			return name, false, nil
		}
	}
	return name, false, cmp.Or[error](refusal, errCandidatesChanged)
}

// try gives up on an object that hangs. Its patience doubles each time, for a server that is slow with all of them.
func (p *probe) try(ctx context.Context, object gcmonitor.Object) (writer.Result, error) {
	if p.hung < maxProbeHangs {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, probePatience<<p.hung, errHangs)
		defer cancel()
	}
	result, err := p.writer.Try(ctx, &writer.Task{Object: object})
	if err != nil && errors.Is(context.Cause(ctx), errHangs) {
		p.hung++
		return writer.Result{}, errHangs
	}
	return result, err
}

// skipNeighbours goes on far from an object that hangs, since those beside it are likely to as well.
func (p *probe) skipNeighbours(hanging gcmonitor.Object) {
	if p.token != "" {
		p.candidates = nil
		return
	}
	half := len(p.candidates) / 2
	p.candidates = slices.Concat(p.candidates[half:], p.candidates[:half], []gcmonitor.Object{hanging})
}

// noneWritten says why a probe has run out of objects.
func noneWritten(lastTried cache.ObjectName, refusal error) error {
	switch {
	case refusal != nil:
		return evidence.AllRefusedError{Cause: refusal}
	case lastTried.Name != "":
		return errCandidatesChanged
	}
	return evidence.ErrNoObjects
}

// listMore leaves no candidates only at the end of the last namespace.
func (p *probe) listMore(ctx context.Context) error {
	scopes := p.target.resource.Scopes(p.namespaces)
	for len(p.candidates) == 0 && p.scope < len(scopes) {
		if err := p.listScope(ctx, scopes[p.scope]); err != nil {
			return err
		}
		if p.token == "" {
			p.scope++
		}
	}
	return nil
}

// listScope goes on through one namespace, or all, until it has candidates or the list ends.
func (p *probe) listScope(ctx context.Context, namespace string) error {
	list := pager.Pager[*metaclient.Page]{
		List:    p.client.Lister(catalog.Path(p.target.resource.GVR, namespace)),
		First:   metav1.ListOptions{Limit: probePageSize, Continue: p.token},
		Recover: pager.GiveUp, // The step that probes is retried as a whole.
	}
	for page, err := range list.Pages(ctx) {
		if err != nil {
			return err
		}
		for i := range page.Items {
			p.candidates = append(p.candidates, gcmonitor.NewObject(&page.Items[i].ObjectMeta))
		}
		p.token = page.Continue
		if len(p.candidates) > 0 {
			break
		}
	}
	return nil
}
