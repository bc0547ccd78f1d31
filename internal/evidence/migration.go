package evidence

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	"github.com/svm-controller/svm-controller/internal/apiservers"
	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/encryption"
	"github.com/svm-controller/svm-controller/internal/pacing"
	"github.com/svm-controller/svm-controller/internal/storage"
)

// Before observes what the servers write, from no scrape begun before notBefore. In a dry run, write is nil.
func (g *Gatherer) Before(ctx context.Context, s assurance.Subject, write Write, notBefore time.Time) (assurance.Observation, error) {
	o, err := g.observeAll(ctx, s, notBefore, 0)
	if err == nil && g.Probes(s, o.State) {
		err = g.probe(ctx, o, write)
	}
	if err != nil {
		return assurance.Observation{}, err
	}
	return o.Observation, nil
}

// After observes the servers again after the last write, and counts what is stored
// where there is an expectation, etcd, or a restart to account for.
func (g *Gatherer) After(ctx context.Context, s assurance.Subject, write Write, before assurance.Fingerprint, notBefore time.Time) (assurance.Migration, error) {
	o, err := g.observeAll(ctx, s, notBefore, len(before.Processes))
	if err != nil {
		return assurance.Migration{}, err
	}
	m := assurance.Migration{Before: before, After: o.Observation}
	if m.Restarted() || g.Probes(s, o.State) {
		err = g.probe(ctx, o, write)
		m.After = o.Observation
	}
	if err != nil || m.TargetMoved() != "" {
		return m, err
	}
	if g.etcd != nil {
		if count, _, err := g.countInEtcd(ctx, o, nil, o.Target()); err != nil {
			m.NotCounted = fmt.Sprintf("etcd could not be used: %v", err)
		} else {
			m.Count, m.CountedBy = count, assurance.InEtcd
		}
	}
	if m.CountedBy == "" && (m.Restarted() || s.MustCount || s.Expect != encryption.Expectation{}) {
		err = addCountThroughAPI(ctx, o, &m)
	}
	if err == nil && m.CountedBy == "" && !o.Encrypted() && o.State.Encryption().SharedCounters && !o.State.NoMetrics {
		m.SampleEncrypted = firstIsEncrypted(ctx, o.scrape, s)
	}
	return m, cmp.Or(err, ctx.Err())
}

// addCountThroughAPI returns an error only for an outage.
func addCountThroughAPI(ctx context.Context, o *observed, m *assurance.Migration) (err error) {
	if o.Target().Key == (encryption.Key{}) {
		m.NotCounted = o.WhyWriteKeyUnknown()
		return nil
	}
	switch m.Count, err = countThroughAPI(ctx, o.scrape, o.Subject, o.Target()); {
	case err == nil || m.Count.Stale > 0:
		m.CountedBy = assurance.ThroughAPI
	case !o.State.NoMetrics && (isOutage(err) || apierrors.IsInternalError(err)):
		return err
	default:
		m.NotCounted = fmt.Sprintf("what is stored could not be counted: %v", err)
	}
	return nil
}

// AreCurrent makes a no-op write to each named object, and reports whether the server stored none of them again.
type AreCurrent func(ctx context.Context, names []string) bool

// Current reads etcd, and returns the revision at which each object, by "namespace/name" or "name", needs no
// write. It finds none without etcd, or when the stored form cannot be told. After reports an unusable etcd.
//
// A key's name can stand for two secrets, so it has to be earned: areCurrent makes a no-op write to objects of
// every age, and none is skipped unless the server finds them all current.
func (g *Gatherer) Current(ctx context.Context, before assurance.Observation, areCurrent AreCurrent) (map[string]int64, error) {
	if g.etcd == nil || !before.MayTrustStoredKey() {
		return nil, nil
	}
	scrape, err := g.pool.Scrape(ctx, time.Time{})
	if err != nil {
		return nil, err
	}
	revisions, target := map[string]int64{}, before.Target()
	_, err = g.scanObjects(ctx, &observed{before, scrape}, nil, func(object storage.Object) {
		if target.Matches(object.Form) {
			revisions[object.Name] = object.Revision
		}
	})
	if err != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Cannot use etcd, so every object is written")
		return nil, nil
	}
	byAge := slices.SortedFunc(maps.Keys(revisions), func(a, b string) int { return cmp.Compare(revisions[a], revisions[b]) })
	if target.Key.Local() && !areCurrent(ctx, spread(byAge, sampleSize)) {
		return nil, ctx.Err()
	}
	return revisions, ctx.Err()
}

// Probes reports whether a migration of the subject would look for the write key, as things stand.
func (g *Gatherer) Probes(s assurance.Subject, state apiservers.State) bool {
	// The probe writes, so it is kept to the cases that nothing else can decide.
	return s.Expect != encryption.Expectation{} || s.MustCount || !state.SameKeys() || g.etcd != nil || len(state.Encryption().KeyIDs) > 0
}

// observeAll gives a restarting server time to come back, if it is needed: for the proof that
// the user asked for, or because so many servers were there when the work began.
func (g *Gatherer) observeAll(ctx context.Context, s assurance.Subject, notBefore time.Time, servers int) (*observed, error) {
	for {
		o, err := g.observe(ctx, s, notBefore)
		if err != nil || !o.State.Restarting || s.Expect == (encryption.Expectation{}) && len(o.State.Servers) >= servers {
			return o, err
		}
		notBefore = g.clock.Now()
		if err := pacing.Sleep(ctx, g.clock, time.Second); err != nil {
			return nil, err
		}
	}
}
