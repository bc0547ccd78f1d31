package migrator

import (
	"context"
	"fmt"

	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

const sizeSamples = 50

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
