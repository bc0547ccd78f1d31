package evidence

import (
	"context"
	"slices"
	"time"

	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/engine/backup"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// probeReads is high enough that other clients' reads of values under another key seldom reach it.
const probeReads = 25

// MostProtection returns the best protection that a resource's objects may have in etcd.
// It is Plain only if they are shown to have no key.
func (g *Gatherer) MostProtection(ctx context.Context, s assurance.Subject) (backup.Protection, error) {
	usage, err := g.NeedsNoKey(ctx, s)
	switch {
	case err != nil:
		return backup.KMS, err
	case usage.NeedsNoKey:
		return backup.Plain, nil
	case usage.State.NoMetrics:
		return backup.KMS, nil
	}
	most := backup.LocalKey
	for _, server := range usage.State.Servers {
		for key := range server.Usage(apiservers.Reads, s.Resource, apiservers.Metrics{}) {
			most = max(most, protectionOf(key))
		}
	}
	return most, nil
}

// LeastProtection returns the protection that one object is shown to have in etcd, by the counters that reading it raises.
func (g *Gatherer) LeastProtection(ctx context.Context, resource catalog.Resource, name cache.ObjectName) (backup.Protection, error) {
	scrape, err := g.Scrape(ctx, time.Time{})
	if err != nil || scrape.NoMetrics {
		return backup.Plain, err
	}
	counters := &counterReader{scrape: scrape, resource: resource}
	names := []cache.ObjectName{name}
	if err := counters.start(ctx, names); err != nil {
		return backup.Plain, err
	}
	reads, err := counters.measure(ctx, names, probeReads)
	if err != nil {
		return backup.Plain, err
	}
	if len(reads.unreadable) > 0 {
		return backup.Plain, reads.unreadable[0]
	}
	var candidates []backup.Protection
	for _, key := range reads.usage.Keys(probeReads) {
		candidates = append(candidates, protectionOf(key))
	}
	if len(reads.read) == 0 || len(candidates) == 0 {
		return backup.Plain, nil
	}
	return slices.Min(candidates), nil
}

func protectionOf(key keyconfig.Key) backup.Protection {
	switch {
	case key == keyconfig.Plaintext():
		return backup.Plain
	case key.Provider == keyconfig.KMS:
		return backup.KMS
	default:
		return backup.LocalKey
	}
}
