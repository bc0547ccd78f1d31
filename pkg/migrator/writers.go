package migrator

import (
	"context"

	"github.com/svm-controller/svm-controller/internal/pacing"
	"github.com/svm-controller/svm-controller/internal/writer"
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

func (f writers) forTarget(ctx context.Context, t target) *writer.Writer {
	m, request := f.migrator, f.request
	w := &writer.Writer{
		Client:         m.client,
		Flow:           f.flow,
		Clock:          m.options.Clock,
		OnWrite:        m.options.Observer.Write,
		Warn:           f.status.warn,
		Resource:       t.resource,
		CRD:            t.crd,
		Subresource:    request.Subresource,
		DryRun:         request.DryRun,
		Trimming:       len(request.Namespaces) == 0,
		RelabelAll:     request.ManagedFields == ManagedFieldsRelabel,
		RelabelOld:     request.ManagedFields == ManagedFieldsAuto,
		RefuseMutation: request.Mutation.refuses(t.resource.GVR.Group),
		Schemas:        t.schemas,
		Pruning:        newPruning(request, t, m.gatherer, f.status),
		Serves: func(ctx context.Context, apiVersion string) bool {
			return f.resolver.serves(ctx, t.resource.GVR.Resource, apiVersion)
		},
	}
	w.SetComparison(m.mutators.MayMutate(ctx, t.resource.GVR.GroupResource(), f.resume.notBefore))
	return w
}
