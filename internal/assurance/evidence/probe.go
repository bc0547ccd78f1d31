package evidence

import (
	"context"
	"errors"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/retry"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// Write makes a no-op write to one existing object through the given client, and says which, even if it failed.
type Write func(ctx context.Context, client *http.Client) (object cache.ObjectName, rewritten bool, err error)

// ErrNoObjects is what a Write returns when there is nothing to write.
var ErrNoObjects = errors.New("the resource has no objects")

// AllRefusedError is what a Write returns when it has tried every object. Cause is the last refusal.
type AllRefusedError struct{ Cause error }

func (e AllRefusedError) Error() string { return e.Cause.Error() }

var errServerNotProbed = errors.New("not every API server behind the balancer could be shown to answer a write")

// A round that other clients' traffic leaves in doubt is repeated with four times the writes.
const (
	firstWrites = 4
	mostWrites  = 64
)

// probe finds each server's write key. No metric names it, but a no-op write shows it either
// way: a stale object is written under that key, and a current one is only read under it.
func (g *Gatherer) probe(ctx context.Context, o *observed, write Write) error {
	switch {
	case o.State.NoMetrics, o.State.Gap != "" && !o.AllowAssumed: // A server that is not seen may be unable to read the write.
		o.WriteKeysUnknown = o.State.Gap
		return nil
	case !o.State.Encryption().Configured && !o.Expect.HasKey():
		o.WriteKeys = slices.Repeat([][]keyconfig.Key{{keyconfig.Plaintext()}}, len(o.State.Servers))
		return nil
	case o.ConfigMismatch() != "":
		if err := g.readsAlone(ctx, o); apierror.IsOutage(err) {
			return err
		} else if err != nil {
			o.Reads.Failure = "reads failed: " + apierror.Message(err)
		}
	}
	switch {
	case !o.MayProbe():
		o.WriteKeysUnknown = o.Disagreement()
		return nil
	case write == nil:
		o.NothingWritable = true
		o.WriteKeysUnknown = "a dry run cannot show which key is written"
		return nil
	}
	// Scrape again first: without a resource label, earlier traffic would be taken for our probe.
	if o.State.Encryption().SharedCounters || o.State.Spread {
		fresh, err := g.rescrape(ctx, o.scrape)
		if err != nil {
			return err
		}
		o.update(fresh)
	}
	return g.probeUntilClear(ctx, o, write)
}

// probeUntilClear repeats the probe with more writes until it shows one key for each server.
func (g *Gatherer) probeUntilClear(ctx context.Context, o *observed, write Write) error {
	var previous [][]keyconfig.Key
	for writes := firstWrites; writes <= mostWrites; writes *= 4 {
		keys, err := g.probeRound(ctx, o, write, writes)
		if errors.Is(err, errServerNotProbed) {
			o.WriteKeysUnknown = err.Error()
			continue
		}
		if err != nil || keys == nil {
			return err
		}
		o.WriteKeysUnknown = ""
		// Shared counters can show another resource's key, but hardly twice at different strengths.
		distinct := len(slices.Concat(keys...)) == len(keys)
		repeated := slices.EqualFunc(keys, previous, slices.Equal)
		plain := !slices.ContainsFunc(slices.Concat(keys...), func(key keyconfig.Key) bool { return key != keyconfig.Plaintext() })
		previous = keys
		if distinct && (repeated || plain || !o.State.Encryption().SharedCounters) {
			break
		}
	}
	o.WriteKeys = previous
	return nil
}

// probeRound returns nil, with the reason in o, if no object can be written.
func (g *Gatherer) probeRound(ctx context.Context, o *observed, write Write, writes int) ([][]keyconfig.Key, error) {
	before := o.scrape
	wrote := make([]bool, len(before.Servers))
	sent := 0
	for i, conn := range before.Conns {
		for n := 0; n < writes && (!wrote[i] || before.Spread); n++ {
			rewritten, err := probeOnce(ctx, o, conn, write)
			if errors.As(err, new(failedWrite)) {
				return nil, o.explainFailedWrite(errors.Unwrap(err))
			}
			if err != nil {
				return nil, err
			}
			wrote[i] = rewritten
			sent++
		}
	}
	after, err := g.rescrape(ctx, before)
	if err != nil {
		return nil, err
	}
	o.update(after)
	keys := make([][]keyconfig.Key, len(wrote))
	for i, server := range o.State.Servers {
		earlier := before.Servers[i].Metrics
		if server.KeyGeneration() != earlier.KeyGeneration() {
			return nil, apierror.Outage{Err: errors.New("an API server changed its keys while they were being checked")}
		}
		written := server.Usage(apiservers.Writes, o.Resource, earlier).Keys(1)
		if before.Spread {
			wrote[i] = len(written) > 0
			writes = after.Answered(sent, o.Resource, func(t apiservers.Traffic) int { return t.Patches }, before.State)[i]
		}
		switch {
		case wrote[i]:
			keys[i] = written
		case writes == 0:
			return nil, errServerNotProbed
		default:
			keys[i] = server.Usage(apiservers.Reads, o.Resource, earlier).Keys(writes)
		}
		// A server without counters looks as if it wrote plaintext. Where a key is expected, that only keeps the migration waiting.
		if server.CountersMissing() && (!o.Expect.HasKey() || o.Expect.Key() == keyconfig.Plaintext()) {
			o.WriteKeysUnknown = errNoCounter.Error()
			return nil, nil
		}
		if len(keys[i]) == 0 {
			keys[i] = []keyconfig.Key{keyconfig.Plaintext()} // What the configuration does not cover has no counters.
		}
	}
	return keys, nil
}

// failedWrite tells the write's own error from that of reading it back.
type failedWrite struct{ error }

func (e failedWrite) Unwrap() error { return e.error }

func probeOnce(ctx context.Context, o *observed, conn *apiservers.Conn, write Write) (rewritten bool, _ error) {
	var object cache.ObjectName
	err := retry.OnError(retry.DefaultBackoff, isPassing, func() (err error) {
		object, rewritten, err = write(ctx, conn.HTTP)
		return err
	})
	if rewritten || err != nil && isAboutStorage(err) {
		if err := readBack(ctx, o, object, rewritten); err != nil {
			return false, err
		}
	}
	if err != nil {
		return false, failedWrite{error: err}
	}
	return rewritten, nil
}

// UnreadableError says that the API servers cannot read each other's writes, so that no more may be made.
type UnreadableError struct{ Message string }

func (e *UnreadableError) Error() string { return e.Message }

const writingStopped = "Writing has stopped. Give every server the same keys"

// readBack reads a probed object through every server. Where they show no hash, nothing else shows that their secrets differ.
func readBack(ctx context.Context, o *observed, object cache.ObjectName, rewritten bool) error {
	if len(o.scrape.Conns) == 1 || object.Name == "" {
		return nil
	}
	reads, err := readThroughEach(ctx, o, []cache.ObjectName{object})
	switch {
	case err != nil || !reads.ReadByOthers:
		return err
	case rewritten:
		return &UnreadableError{Message: reads.Failure + ", which was just rewritten through another server. " + writingStopped}
	}
	return &UnreadableError{Message: reads.Failure + ", although another server can. " + writingStopped}
}

// isPassing reports whether a server error is worth trying again at once.
func isPassing(err error) bool {
	return apierrors.IsInternalError(err) && apierror.Classify(err) != apierror.Unreadable
}

// explainFailedWrite returns an error only for an outage. An object that is refused must not hold up the others.
func (o *observed) explainFailedWrite(cause error) error {
	switch {
	case errors.Is(cause, ErrNoObjects):
		o.NoObjects = true
		o.WriteKeysUnknown = "there is no object whose write would show the key"
	case apierror.IsOutage(cause):
		return cause
	default:
		o.NothingWritable = errors.As(cause, new(AllRefusedError))
		o.WriteKeysUnknown = "the test write that shows the key failed: " + apierror.Message(cause)
	}
	return nil
}

// rescrape returns a new scrape of the same processes, in the same order.
func (g *Gatherer) rescrape(ctx context.Context, before *apiservers.Scrape) (*apiservers.Scrape, error) {
	after, err := g.pool.Scrape(ctx, g.clock.Now())
	if err != nil {
		return nil, err
	}
	same := slices.Equal(before.Conns, after.Conns) &&
		slices.EqualFunc(before.Servers, after.Servers, func(a, b apiservers.Server) bool { return a.Started == b.Started })
	if !same || after.NoMetrics || after.Spread != before.Spread {
		return nil, apiservers.ErrServersChanged
	}
	return after, nil
}
