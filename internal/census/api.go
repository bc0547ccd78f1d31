package census

import (
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/retry"

	"github.com/svm-controller/svm-controller/internal/apiservers"
)

const (
	batchSize = 500
	// Each further reading costs a scrape. Only so many go to naming stale objects, and to resolving doubt.
	namingReadings = 40
	doubtReadings  = 120
	// Under other clients' traffic a few objects are read many times each, until they stand out.
	loudReads    = 32
	loudestReads = 512
)

// ThroughAPI counts the objects under each key from the servers' read counters. Other clients'
// reads can leave objects undecided, but never make a stale one look current.
func ThroughAPI(ctx context.Context, survey *apiservers.Survey, q Query) (Count, error) {
	if survey.Blind {
		return Count{}, errors.New(survey.Gap)
	}
	var names []cache.ObjectName
	err := retry.OnError(retry.DefaultRetry, apierrors.IsResourceExpired, func() (err error) {
		names, err = q.names(ctx, survey.Servers[0].Metadata, false)
		return err
	})
	if err != nil || len(names) == 0 {
		return Count{}, err
	}
	m := &meter{survey: survey, resource: q.Resource}
	if err := m.start(ctx, names); err != nil {
		return Count{}, err
	}
	count, err := tally(ctx, names, q.Key, m.measure)
	if !q.singleVersion() {
		count.VersionUnseen = count.Objects - count.Stale
	}
	return count, err
}

// Encrypted reports whether a first object is seen to be stored under a key.
func Encrypted(ctx context.Context, survey *apiservers.Survey, q Query) bool {
	names, err := q.names(ctx, survey.Servers[0].Metadata, true)
	m := &meter{survey: survey, resource: q.Resource}
	if err != nil || len(names) == 0 || m.start(ctx, names) != nil || m.uncovered {
		return false
	}
	r, err := m.measure(ctx, names[:1], loudReads)
	least, _ := r.bounds(apiservers.Plaintext())
	return err == nil && least > 0
}

type measureFunc func(ctx context.Context, names []cache.ObjectName, times int) (reading, error)

// tallier halves each batch until its readings leave no doubt.
type tallier struct {
	Count
	want     apiservers.Key
	measure  measureFunc
	readings int
}

func tally(ctx context.Context, names []cache.ObjectName, want apiservers.Key, measure measureFunc) (Count, error) {
	t := &tallier{Count: Count{Forms: map[Form]int{}}, want: want, measure: measure}
	for batch := range slices.Chunk(names, batchSize) {
		if err := t.resolve(ctx, batch, 1); err != nil {
			return t.Count, err
		}
	}
	return t.Count, nil
}

// bounds returns how many of the objects are stale, at least and at most. Traffic only adds
// to the counters, so it can widen the bounds but not move them past the truth.
func (r reading) bounds(want apiservers.Key) (least, most int) {
	under, outside := r.usage.Split(want)
	return max(len(r.read)-under/r.times, 0), min(outside/r.times, len(r.read))
}

func (r reading) quiet() bool { return r.usage.Total() == len(r.read)*r.times }

func (t *tallier) resolve(ctx context.Context, names []cache.ObjectName, times int) error {
	r, err := t.measure(ctx, names, times)
	if err != nil {
		return err
	}
	for _, err := range r.unreadable {
		t.Objects, t.Undecided, t.Doubt = t.Objects+1, t.Undecided+1, err.Error()
	}
	least, most := r.bounds(t.want)
	settled := most == 0 || least == len(r.read) || least == most && t.readings >= namingReadings
	if settled || t.readings >= doubtReadings || len(r.read) == 1 && times >= loudestReads {
		t.record(r, least, most)
		return nil
	}
	if len(r.read) == 1 {
		t.readings++
		return t.resolve(ctx, r.read, max(4*times, loudReads))
	}
	for half := range slices.Chunk(r.read, (len(r.read)+1)/2) {
		times := 1
		if !r.quiet() {
			times = max(loudReads/len(half), 1)
		}
		t.readings++
		if err := t.resolve(ctx, half, times); err != nil {
			return err
		}
	}
	return nil
}

func (t *tallier) record(r reading, least, most int) {
	t.Objects += len(r.read)
	t.Stale += least
	if t.Undecided += max(most-least, 0); most > least && t.Doubt == "" {
		t.Doubt = "other keys were used for reading during the count, by these objects or by other clients"
	}
	if least == len(r.read) {
		for _, name := range r.read {
			t.StaleObjects = append(t.StaleObjects, name.String())
		}
	}
	var current, stale []apiservers.Key
	for _, key := range r.usage.Keys(r.times) {
		switch {
		case r.quiet():
			t.Forms[Form{Key: key}] += r.usage[key] / r.times
		case key.Is(t.want):
			current = append(current, key)
		default:
			stale = append(stale, key)
		}
	}
	if len(current) == 1 && most < len(r.read) {
		t.Forms[Form{Key: current[0]}] += len(r.read) - most
	}
	if len(stale) == 1 && least > 0 {
		t.Forms[Form{Key: stale[0]}] += least
	}
}
