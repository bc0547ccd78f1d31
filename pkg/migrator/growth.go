package migrator

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/svm-controller/svm-controller/internal/apierror"
	"github.com/svm-controller/svm-controller/internal/catalog"
	"github.com/svm-controller/svm-controller/internal/pacing"
	"github.com/svm-controller/svm-controller/internal/quota"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

const (
	sizeSamples            = 50
	compactionPollInterval = 2 * time.Second
)

// forecast puts into the status what can be known before the first write.
func (p *pass) forecast(ctx context.Context) {
	t := p.writer.target
	p.writer.warnOfRetiringOwners(p.ledger.objects)
	if p.request.DryRun && t.crd != nil {
		for _, name := range t.crd.OldStoredVersions() {
			if version, _ := t.crd.Version(name); !version.Served {
				p.status.warn(fmt.Sprintf("stored version %s is not served, so the fields that conversion from it prunes cannot be seen", name))
			}
		}
	}
	var toWrite int64
	for _, object := range p.ledger.objects {
		if p.knownOutcome(object) == "" {
			toWrite++
		}
	}
	size := t.servers.ObjectBytes
	if size == 0 && p.request.DryRun {
		size = p.sampleSize(ctx)
	}
	p.status.update(func(s *Status) { s.ExpectedGrowthBytes = toWrite * size })
}

// sampleSize returns the mean size of some objects, for a server that publishes no estimate.
func (p *pass) sampleSize(ctx context.Context) int64 {
	var total, weighed int64
	for i, objects := 0, p.ledger.objects; i < len(objects); i += 1 + len(objects)/sizeSamples {
		if size, err := p.weigh(ctx, objects[i]); err == nil {
			total, weighed = total+size, weighed+1
		}
	}
	return total / max(weighed, 1)
}

func (p *pass) weigh(ctx context.Context, object gcmonitor.Object) (int64, error) {
	p.lane.Charge()
	return p.client.Weigh(ctx, objectPath(p.writer.target.resource.GVR, object.NamespacedName()))
}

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
	path := catalog.Path(p.writer.target.resource.GVR, p.request.scopes()[0])
	now, err := p.client.List(ctx, path, 1, "")
	for compacted := false; err == nil && !compacted; {
		if err = pacing.Sleep(ctx, p.options.Clock, compactionPollInterval); err == nil {
			compacted, err = p.client.Compacted(ctx, path, now.ResourceVersion)
		}
	}
	return err
}
