package evidence

import (
	"context"
	"time"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// NeedsNoKey finds out, with no write, whether a resource is empty or outside every rule.
func (g *Gatherer) NeedsNoKey(ctx context.Context, s assurance.Subject) (assurance.KeyUsage, error) {
	o, err := g.observe(ctx, s, time.Time{})
	if err != nil {
		return assurance.KeyUsage{}, err
	}
	objects, err := listObjects(ctx, o.scrape.Conns[0].Metadata, s, true)
	if err != nil {
		return assurance.KeyUsage{Observation: o.Observation}, err
	}
	if len(objects) == 0 {
		lists, err := checkLists(ctx, o.scrape, s)
		return assurance.KeyUsage{Observation: o.Observation, NeedsNoKey: lists.Verdict == verdict.Fine}, err
	}
	if o.State.NoMetrics {
		return assurance.KeyUsage{Observation: o.Observation}, nil
	}
	if o.State.Encryption().SharedCounters && len(o.State.Servers) == 1 {
		counters := &counterReader{scrape: o.scrape, resource: s.Resource}
		_ = counters.start(ctx, namesOf(objects)) // Without an answer, the resource may have a rule.
		return assurance.KeyUsage{Observation: o.Observation, NeedsNoKey: counters.uncovered}, ctx.Err()
	}
	reads, err := readThroughEach(ctx, o, namesOf(objects[:1]))
	if err == nil {
		o, err = g.observe(ctx, s, g.clock.Now())
	}
	if err != nil {
		return assurance.KeyUsage{}, err
	}
	return assurance.KeyUsage{Observation: o.Observation, NeedsNoKey: reads.Objects > 0 && assurance.NoServerHasARule(o.State, s)}, nil
}

// KeyUsage finds the write key, and counts the objects against it.
func (g *Gatherer) KeyUsage(ctx context.Context, s assurance.Subject, write Write) (assurance.KeyUsage, error) {
	o, err := g.observeAll(ctx, s, g.clock.Now(), 0)
	if err == nil {
		err = g.probe(ctx, o, write)
	}
	if err != nil {
		return assurance.KeyUsage{}, err
	}
	usage := assurance.KeyUsage{Observation: o.Observation}
	if o.WriteKey() == (keyconfig.Key{}) || o.Disagreement() != "" {
		return usage, nil
	}
	count, err := countThroughAPI(ctx, o.scrape, s, o.Target())
	if err == nil {
		usage.Count = &count
	} else if apierror.IsOutage(err) {
		return usage, err
	}
	return usage, ctx.Err()
}
