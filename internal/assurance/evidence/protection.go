package evidence

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/engine/backup"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/verdict"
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

// JudgeSecrets is Fine if copies of a resource's objects would be no less protected in this place than the objects are.
func (g *Gatherer) JudgeSecrets(ctx context.Context, s assurance.Subject, place backup.InCluster) (verdict.Finding, error) {
	secrets := catalog.Resource{GVR: corev1.SchemeGroupVersion.WithResource("secrets"), Kind: "Secret", Namespaced: true}
	if s.Resource.GVR == secrets.GVR {
		return verdict.Finding{Verdict: verdict.Fine}, nil
	}
	original, err := g.MostProtection(ctx, s)
	if err != nil {
		return verdict.Finding{}, err
	}
	if original == backup.Plain {
		return verdict.Finding{Verdict: verdict.Fine}, nil
	}
	probe, err := place.WriteProbe(ctx)
	if err != nil {
		return verdict.Finding{}, err
	}
	copies, err := g.leastProtection(ctx, secrets, cache.NamespacedNameAsObjectName(probe))
	return backup.Compare(s.Resource.String(), original, "Secrets", copies), err
}

// leastProtection returns the protection that one object is shown to have in etcd, by the counters that reading it raises.
func (g *Gatherer) leastProtection(ctx context.Context, resource catalog.Resource, name cache.ObjectName) (backup.Protection, error) {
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
