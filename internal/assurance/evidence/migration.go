package evidence

import (
	"cmp"
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/cluster/poll"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// Before observes what the servers write, from no scrape begun before notBefore. In a dry run, write is nil.
// It gives a restarting server time to come back if fewer than so many are there.
func (g *Gatherer) Before(
	ctx context.Context, s assurance.Subject, write Write, notBefore time.Time, servers int,
) (assurance.Observation, error) {
	o, err := g.observeAll(ctx, s, notBefore, servers)
	if err == nil && g.Probes(s, o.State) {
		err = g.probe(ctx, o, write)
	}
	if err != nil {
		return assurance.Observation{}, err
	}
	return o.Observation, nil
}

// Latest returns the servers' state as of the last second, at little cost to them.
func (g *Gatherer) Latest(ctx context.Context) (apiservers.State, error) {
	scrape, err := g.pool.Latest(ctx)
	if err != nil {
		return apiservers.State{}, err
	}
	return scrape.State, nil
}

// Lists finds out whether the servers list the subject as etcd has it.
func (g *Gatherer) Lists(ctx context.Context, s assurance.Subject, notBefore time.Time) (verdict.Finding, error) {
	scrape, err := g.Scrape(ctx, notBefore)
	if err != nil {
		return verdict.Finding{}, err
	}
	return checkLists(ctx, scrape, s)
}

// checkLists has nothing to say against an aggregated API, which has storage of its own.
func checkLists(ctx context.Context, scrape *apiservers.Scrape, s assurance.Subject) (verdict.Finding, error) {
	if s.Aggregated {
		return verdict.Finding{Verdict: verdict.Fine}, nil
	}
	return scrape.CheckLists(ctx, s.Resource.GVR, s.Namespaces)
}

// Work is a pass over the objects that has ended.
type Work struct {
	// Began is the servers' fingerprint at the watermark, which may be from an earlier process.
	Began assurance.Fingerprint
	// Resumed is the servers' state before this process wrote.
	Resumed apiservers.State
	// EndedAt is after the last write.
	EndedAt time.Time
}

// After observes the servers again after the last write, and counts what is stored
// where there is an expectation, etcd, or a restart to account for.
func (g *Gatherer) After(ctx context.Context, s assurance.Subject, write Write, work Work) (assurance.Migration, error) {
	o, err := g.observeAll(ctx, s, work.EndedAt, len(work.Began.Processes))
	if err != nil {
		return assurance.Migration{}, err
	}
	migration := assurance.Migration{Before: work.Began, After: o.Observation, KeyInUse: o.KeyUsedSince(work.Resumed)}
	if migration.Restarted() || g.Probes(s, o.State) {
		err = g.probe(ctx, o, write)
		migration.After = o.Observation
	}
	if err != nil || migration.TargetMoved() != "" {
		return migration, err
	}
	migration.Lists, err = checkLists(ctx, o.scrape, s)
	if err != nil {
		return migration, err
	}
	if g.etcd != nil {
		if count, _, err := g.countInEtcd(ctx, o, nil, o.Target()); err != nil {
			migration.NotCounted = fmt.Sprintf("etcd could not be used: %v", err)
		} else {
			migration.Count = count
			migration.CountedBy = assurance.InEtcd
		}
	}
	needsCount := migration.Restarted() || s.MustCount || s.Expect != keyconfig.Expectation{}
	if migration.CountedBy == "" && needsCount {
		err = addCountThroughAPI(ctx, o, &migration)
	}
	keyUnknown := o.WriteKey() == keyconfig.Key{} && migration.KeyInUse == keyconfig.Key{}
	if err == nil && keyUnknown && o.State.Encryption().SharedCounters {
		migration.KeyInUse = keyOfFirst(ctx, o.scrape, s)
	}
	return migration, cmp.Or(err, ctx.Err())
}

// addCountThroughAPI returns an error only for an outage.
func addCountThroughAPI(ctx context.Context, o *observed, m *assurance.Migration) (err error) {
	if o.Target().Key == (keyconfig.Key{}) {
		m.NotCounted = o.WhyWriteKeyUnknown()
		return nil
	}
	m.Count, err = countThroughAPI(ctx, o.scrape, o.Subject, o.Target())
	switch {
	case err == nil || m.Count.Stale > 0:
		m.CountedBy = assurance.ThroughAPI
	case !o.State.NoMetrics && (apierror.IsOutage(err) || apierrors.IsInternalError(err)):
		return err
	default:
		m.NotCounted = fmt.Sprintf("what is stored could not be counted: %v", err)
	}
	return nil
}

// Probes reports whether a migration of the subject would look for the write key, as things stand.
func (g *Gatherer) Probes(s assurance.Subject, state apiservers.State) bool {
	// The probe writes, so it is kept to the cases that nothing else can decide.
	proofWanted := s.Expect != keyconfig.Expectation{} || s.MustCount || g.etcd != nil
	return proofWanted || !state.SameKeys() || len(state.Encryption().KeyIDs) > 0
}

// observeAll gives a restarting server time to come back, if it is needed: for the assurance or the
// key that the user asked for, or because so many servers were there when the work began.
func (g *Gatherer) observeAll(ctx context.Context, s assurance.Subject, notBefore time.Time, servers int) (*observed, error) {
	var seen *observed
	err := poll.Until(ctx, g.clock, time.Second, func() (done bool, err error) {
		seen, err = g.observeReachable(ctx, s, notBefore)
		if err != nil {
			return false, err
		}
		notBefore = g.clock.Now()
		needsEveryServer := !s.AllowAssumed || s.Expect != keyconfig.Expectation{}
		canDoWithout := !needsEveryServer && len(seen.State.Servers) >= servers
		return !seen.State.Restarting || canDoWithout, nil
	})
	return seen, err
}

// observeReachable waits for the search for servers that have not been reached, unless the user can do without them.
func (g *Gatherer) observeReachable(ctx context.Context, s assurance.Subject, notBefore time.Time) (*observed, error) {
	seen, err := g.observe(ctx, s, notBefore)
	if err != nil {
		return nil, err
	}
	if seen.State.Unreached == 0 || seen.State.Restarting || s.AllowAssumed {
		return seen, nil
	}
	if _, err := g.pool.AwaitUnreached(ctx); err != nil {
		return nil, err
	}
	return g.observe(ctx, s, time.Time{})
}
