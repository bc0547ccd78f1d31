package migrator

import (
	"context"
	"encoding/json"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/engine/pacing"
	"github.com/svm-controller/svm-controller/internal/engine/writer"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// writers turns a request's policies into the writer of one target.
type writers struct {
	migrator *Migrator
	request  Request
	flow     *pacing.Flow
	resolver resolver
	resume   *resumePoint
	status   *reporter
}

func (f writers) forTarget(_ context.Context, t target) *writer.Writer {
	engine := f.migrator
	request := f.request
	notBefore := f.resume.notBefore
	originals := &keeper{
		place:    request.Backup,
		subject:  assurance.Subject{Resource: t.resource, Namespaces: request.Namespaces},
		gatherer: engine.gatherer,
		status:   f.status,
	}
	return &writer.Writer{
		Client:      engine.clients.Direct,
		Flow:        f.flow,
		Clock:       engine.options.Clock,
		OnWrite:     engine.options.Observer.Write,
		Warn:        f.status.warn,
		Resource:    t.resource,
		CRD:         t.crd,
		Subresource: request.Subresource,
		DryRun:      request.DryRun,
		Trimming:    len(request.Namespaces) == 0,
		RelabelAll:  request.ManagedFields == ManagedFieldsRelabel,
		RelabelOld:  request.ManagedFields == ManagedFieldsAuto,
		Gate:        request.gate(t),
		Halt:        &f.status.halt,
		Save:        originals.save,
		Pruning: &writer.Pruning{
			Stored: func(ctx context.Context, object gcmonitor.Object) (json.RawMessage, error) {
				return engine.gatherer.StoredJSON(ctx, t.resource.GVR.GroupResource(), object.Key(), object.UID(), object.ResourceVersion())
			},
		},
		MayMutate: func(ctx context.Context) bool {
			return engine.mutators.MayMutate(ctx, notBefore, slices.Concat(t.resource.Aliases, []schema.GroupVersionResource{t.resource.GVR})...)
		},
		Serves: func(ctx context.Context, apiVersion string) bool {
			return f.resolver.serves(ctx, t.resource.GVR.Resource, apiVersion)
		},
	}
}
