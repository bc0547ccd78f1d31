package evidence

import (
	"context"
	"errors"
	"slices"

	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

const (
	// Pages are small because metadata has annotations, which can hold a copy of the object.
	listPageSize = 100
	batchSize    = 500
	// maxNamedStale is more than any status shows.
	maxNamedStale = 1000
	// Each further sample costs a scrape. Only so many go to naming stale objects, and to resolving doubt.
	namingSamples = 40
	doubtSamples  = 120
	// Under other clients' traffic a few objects are read many times each, until they stand out.
	repeatedReads     = 32
	mostRepeatedReads = 512
)

// countThroughAPI counts the objects under each key from the servers' read counters. Other clients'
// reads can leave objects undecided, but never make a stale one look current.
func countThroughAPI(ctx context.Context, scrape *apiservers.Scrape, s assurance.Subject, target etcd.Target) (etcd.Count, error) {
	if scrape.NoMetrics {
		return etcd.Count{}, errors.New(scrape.Gap)
	}
	lists, err := checkLists(ctx, scrape, s)
	if err != nil {
		return etcd.Count{}, err
	}
	count, err := countListed(ctx, scrape, s, target)
	if err == nil && lists.Verdict != verdict.Fine { // The stale objects that were counted are stale all the same.
		err = errors.New(lists.Describe(nil))
	}
	return count, err
}

func countListed(ctx context.Context, scrape *apiservers.Scrape, s assurance.Subject, target etcd.Target) (etcd.Count, error) {
	counters := &counterReader{scrape: scrape, resource: s.Resource}
	count := newBisection(newCount(s), target.Key, counters.measure)
	err := eachWindow(ctx, scrape.Conns[0].Metadata, s, func(names []cache.ObjectName) error {
		if err := counters.start(ctx, names); err != nil { // The list may have moved the counters.
			return err
		}
		return count.add(ctx, names)
	})
	if !target.SingleVersion {
		count.VersionUnseen = count.Objects - count.Stale
	}
	return count.Count, err
}

// newCount returns an empty count, which keeps only so many names unless the subject asks for all.
func newCount(s assurance.Subject) etcd.Count {
	count := etcd.Count{Forms: map[etcd.Form]int{}}
	if !s.NameAllStale {
		count.MaxNamed = maxNamedStale
	}
	return count
}

// keyOfFirst returns the key that a first object is seen to be stored under, or zero.
func keyOfFirst(ctx context.Context, scrape *apiservers.Scrape, s assurance.Subject) keyconfig.Key {
	objects, err := listObjects(ctx, scrape.Conns[0].Metadata, s, true)
	names := namesOf(objects)
	counters := &counterReader{scrape: scrape, resource: s.Resource}
	if err != nil || len(names) == 0 {
		return keyconfig.Key{}
	}
	if err := counters.start(ctx, names); err != nil || counters.uncovered {
		return keyconfig.Key{}
	}
	measured, err := counters.measure(ctx, names[:1], repeatedReads)
	keys := measured.usage.Keys(repeatedReads)
	if err != nil || len(keys) != 1 {
		return keyconfig.Key{}
	}
	return keys[0]
}

type measureFunc func(ctx context.Context, names []cache.ObjectName, times int) (sample, error)

// bisection halves each batch until its samples leave no doubt: which objects are under the wanted key or, without one, under each key.
type bisection struct {
	etcd.Count
	want    keyconfig.Key
	measure measureFunc
	samples int
}

func newBisection(empty etcd.Count, want keyconfig.Key, measure measureFunc) *bisection {
	return &bisection{Count: empty, want: want, measure: measure}
}

// add counts more objects.
func (b *bisection) add(ctx context.Context, names []cache.ObjectName) error {
	for batch := range slices.Chunk(names, batchSize) {
		if err := b.resolve(ctx, batch, 1); err != nil {
			return err
		}
	}
	return nil
}

// bounds returns how many of the objects are stale, at least and at most. Traffic only adds
// to the counters, so it can widen the bounds but not move them past the truth.
func (r sample) bounds(want keyconfig.Key) (least, most int) {
	under, outside := r.usage.Split(want)
	return max(len(r.read)-under/r.times, 0), min(outside/r.times, len(r.read))
}

func (r sample) quiet() bool { return r.usage.Total() == len(r.read)*r.times }

// tellsEachKey reports whether the sample shows how many objects each key has. A key with fewer reads than each object got has none.
func (r sample) tellsEachKey() bool {
	keys := r.usage.Keys(r.times)
	lacksProvider := slices.ContainsFunc(keys, func(key keyconfig.Key) bool { return key.Provider == "" })
	return len(r.read) == 0 || !lacksProvider && (r.quiet() || len(keys) == 1)
}

// underSecondSecret reports whether each of many reads failed under one secret before another read it.
// No further sample could tell more.
func (r sample) underSecondSecret() bool {
	return r.usage.Failed() >= max(len(r.read)*r.times, repeatedReads)
}

func (b *bisection) resolve(ctx context.Context, names []cache.ObjectName, times int) error {
	measured, err := b.measure(ctx, names, times)
	if err != nil {
		return err
	}
	for _, err := range measured.unreadable {
		b.Objects++
		b.Undecided++
		b.Doubt = err.Error()
	}
	read := len(measured.read)
	least, most := measured.bounds(b.want)
	allAlike := most == 0 || least == read
	if b.want == (keyconfig.Key{}) {
		allAlike = measured.tellsEachKey()
	}
	countedButNotNamed := b.want != (keyconfig.Key{}) && least == most && b.samples >= namingSamples
	outOfSamples := b.samples >= doubtSamples || read == 1 && times >= mostRepeatedReads
	if allAlike || countedButNotNamed || outOfSamples || measured.underSecondSecret() {
		b.record(measured, least, most)
		return nil
	}
	if read == 1 {
		b.samples++
		return b.resolve(ctx, measured.read, max(4*times, repeatedReads))
	}
	for half := range slices.Chunk(measured.read, (read+1)/2) {
		times := 1
		if !measured.quiet() {
			times = max(repeatedReads/len(half), 1)
		}
		b.samples++
		if err := b.resolve(ctx, half, times); err != nil {
			return err
		}
	}
	return nil
}

func (b *bisection) record(measured sample, least, most int) {
	b.Objects += len(measured.read)
	b.Stale += least
	b.Undecided += max(most-least, 0)
	untold := most > least || b.want == (keyconfig.Key{}) && !measured.tellsEachKey()
	if untold && b.Doubt == "" {
		b.Doubt = "other keys were used for reading during the count, by these objects or by other clients"
		if measured.underSecondSecret() {
			b.Doubt = "they seem to be under a second secret of one key's name"
		}
	}
	if least == len(measured.read) {
		for _, name := range measured.read {
			b.NameStale(name.String())
		}
	}
	var current, stale []keyconfig.Key
	for _, key := range measured.usage.Keys(measured.times) {
		switch {
		case measured.quiet():
			b.Forms[etcd.Form{Key: key}] += measured.usage[key] / measured.times
		case key.Is(b.want):
			current = append(current, key)
		default:
			stale = append(stale, key)
		}
	}
	if len(current) == 1 && most < len(measured.read) {
		b.Forms[etcd.Form{Key: current[0]}] += len(measured.read) - most
	}
	if len(stale) == 1 && least > 0 {
		b.Forms[etcd.Form{Key: stale[0]}] += least
	}
}
