package evidence

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

const readsInFlight = 16

// errTraffic says that no count is possible while other clients keep reading.
var errTraffic = errors.New("other clients' reads drown out the count: these API servers keep one counter for all resources")

// errNoCounter says that a read which moves no counter cannot be taken for plaintext.
var errNoCounter = errors.New("the API server does not show apiserver_storage_transformation_operations_total, " +
	"so keys cannot be told through it")

// sample is how the counters moved while each of some objects was read a number of times.
type sample struct {
	// read holds the objects that answered every time. The others are gone or unreadable.
	read       []cache.ObjectName
	unreadable []error
	times      int
	usage      apiservers.Usage
}

// counterReader reads objects between two scrapes. A GET without a resourceVersion comes from
// etcd, and raises the counter of the key that decrypts it.
type counterReader struct {
	scrape   *apiservers.Scrape
	resource catalog.Resource
	// uncovered is set once shared counters are known not to count this resource.
	uncovered bool
}

func (c *counterReader) measure(ctx context.Context, names []cache.ObjectName, times int) (sample, error) {
	r, err := c.measureRaw(ctx, names, times)
	if err != nil {
		return r, err
	}
	if c.scrape.Servers[0].CountersMissing() {
		return r, errNoCounter
	}
	if c.uncovered {
		clear(r.usage)
	}
	// A resource that the configuration does not cover has no counters, and is read only in plaintext.
	if uncounted := len(r.read)*times - r.usage.Total(); uncounted > 0 {
		r.usage[keyconfig.Plaintext()] += uncounted
	}
	return r, nil
}

func (c *counterReader) measureRaw(ctx context.Context, names []cache.ObjectName, times int) (sample, error) {
	r := sample{times: times, usage: apiservers.Usage{}}
	failures, err := getEach(ctx, c.scrape.Conns[0], c.resource, names, times)
	if err != nil {
		return r, err
	}
	for i, name := range names {
		own := failures[i*times : (i+1)*times]
		at := slices.IndexFunc(own, func(err error) bool { return err != nil })
		switch {
		case at < 0:
			r.read = append(r.read, name)
		case !apierrors.IsNotFound(own[at]):
			r.unreadable = append(r.unreadable, fmt.Errorf("%s cannot be read: %w", name, own[at]))
		}
	}
	after, err := c.scrape.Again(ctx)
	if err != nil {
		return r, err
	}
	// All servers are added up, so that no read is missed even if a proxy sent it elsewhere.
	for i, server := range after.Servers {
		r.usage.Add(server.Usage(apiservers.Reads, c.resource, c.scrape.Servers[i].Metrics))
	}
	c.scrape = after
	return r, nil
}

// start takes the first scrape. If the counters may be shared, it also finds out whether they count this
// resource at all: if not, reads of other resources could pass for reads of this one.
func (c *counterReader) start(ctx context.Context, names []cache.ObjectName) (err error) {
	c.scrape, err = c.scrape.Again(ctx)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(c.scrape.Servers, func(s apiservers.Server) bool { return !s.PerResource() }) {
		return nil
	}
	matches := 0
	for attempt := range 10 {
		times := 17 + 6*attempt
		name := names[attempt%len(names)]
		r, err := c.measureRaw(ctx, []cache.ObjectName{name}, times)
		switch {
		case err != nil:
			return err
		case len(r.read) == 0:
		case r.usage.Total() < times:
			c.uncovered = true
			return nil
		case len(r.usage.Keys(times)) > len(r.usage.Keys(times+1)):
			// A counter rose by exactly our number. Twice is no coincidence.
			matches++
			if matches == 2 {
				return nil
			}
		}
	}
	return errTraffic
}
