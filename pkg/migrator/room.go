package migrator

import (
	"context"
	"errors"
	"time"

	"github.com/svm-controller/svm-controller/internal/apierror"
	"github.com/svm-controller/svm-controller/internal/catalog"
	"github.com/svm-controller/svm-controller/internal/pacing"
	"github.com/svm-controller/svm-controller/internal/quota"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

const compactionPollInterval = 2 * time.Second

// reserveRoom waits until etcd has room for another copy of an object.
func (p *pass) reserveRoom(ctx context.Context, object gcmonitor.Object) (written func(), err error) {
	if p.guard == nil || p.request.DryRun {
		return func() {}, nil
	}
	showWait := func(why string) { p.status.hold(ReasonWaitingForCompaction, "waiting for etcd to be compacted: "+why) }
	probes := quota.Probes{
		DatabaseBytes: p.prover.DatabaseBytes,
		ObjectBytes: func(ctx context.Context) (int64, error) {
			size, err := p.weigh(ctx, object)
			if class := apierror.Classify(err); class == apierror.Refused || class == apierror.Unreadable {
				return 0, nil // It cannot be written either.
			}
			return size, err
		},
		AwaitCompaction: func(ctx context.Context, why string) error {
			showWait(why)
			return p.awaitCompaction(ctx)
		},
		Queued: showWait,
	}
	err = p.persist(ctx, "watching etcd's size", ReasonRequestFailed, func() (err error) {
		written, err = p.guard.Reserve(ctx, probes)
		if errors.Is(err, quota.ErrNoRoom) {
			return failf(ReasonEtcdFull, "%s", err)
		}
		return err
	})
	return written, err
}

func (p *pass) awaitCompaction(ctx context.Context) error {
	resource := p.writer.target.resource
	path := catalog.Path(resource.GVR, resource.Scopes(p.request.Namespaces)[0])
	now, err := p.client.List(ctx, path, 1, "")
	for compacted := false; err == nil && !compacted; {
		if err = pacing.Sleep(ctx, p.options.Clock, compactionPollInterval); err == nil {
			compacted, err = p.client.Compacted(ctx, path, now.ResourceVersion)
		}
	}
	return err
}
