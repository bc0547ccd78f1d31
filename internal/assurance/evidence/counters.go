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
	// fileWithoutRule, if set, has no rule for the resource.
	fileWithoutRule *keyconfig.Config
}

// hasNoRule reports whether the server that is asked can read the resource only in plain text. It then needs no counter.
func (c *counterReader) hasNoRule() bool {
	hash := c.scrape.Servers[0].ConfigHash
	return c.fileWithoutRule != nil && hash != "" && c.fileWithoutRule.HasHash(hash)
}

func (c *counterReader) measure(ctx context.Context, names []cache.ObjectName, times int) (sample, error) {
	hadNoRule := c.hasNoRule()
	measured, err := c.measureRaw(ctx, names, times)
	if err != nil {
		return measured, err
	}
	if c.scrape.Servers[0].CountersMissing() && (!hadNoRule || !c.hasNoRule()) {
		return measured, errNoCounter
	}
	if c.uncovered {
		clear(measured.usage)
	}
	// A resource that the configuration does not cover has no counters, and is read only in plaintext.
	if uncounted := len(measured.read)*times - measured.usage.Total(); uncounted > 0 {
		measured.usage[keyconfig.Plaintext()] += uncounted
	}
	return measured, nil
}

func (c *counterReader) measureRaw(ctx context.Context, names []cache.ObjectName, times int) (sample, error) {
	measured := sample{times: times, usage: apiservers.Usage{}}
	failures, err := getEach(ctx, c.scrape.Conns[0], c.resource, names, times)
	if err != nil {
		return measured, err
	}
	for i, name := range names {
		own := failures[i*times : (i+1)*times]
		at := slices.IndexFunc(own, func(err error) bool { return err != nil })
		switch {
		case at < 0:
			measured.read = append(measured.read, name)
		case !apierrors.IsNotFound(own[at]):
			measured.unreadable = append(measured.unreadable, fmt.Errorf("%s cannot be read: %w", name, own[at]))
		}
	}
	after, err := c.scrape.Again(ctx)
	if err != nil {
		return measured, err
	}
	// All servers are added up, so that no read is missed even if a proxy sent it elsewhere.
	for i, server := range after.Servers {
		measured.usage.Add(server.Usage(apiservers.Reads, c.resource, c.scrape.Servers[i].Metrics))
	}
	c.scrape = after
	return measured, nil
}

// start takes the first scrape. If the counters may be shared, it also finds out whether they count this
// resource at all: if not, reads of other resources could pass for reads of this one.
func (c *counterReader) start(ctx context.Context, names []cache.ObjectName) (err error) {
	c.scrape, err = c.scrape.Again(ctx)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(c.scrape.Servers, apiservers.Server.MayShareCounters) {
		return nil
	}
	matches := 0
	for attempt := range 10 {
		times := 17 + 6*attempt
		name := names[attempt%len(names)]
		measured, err := c.measureRaw(ctx, []cache.ObjectName{name}, times)
		switch {
		case err != nil:
			return err
		case len(measured.read) == 0:
		case measured.usage.Total() < times:
			c.uncovered = true
			return nil
		case len(measured.usage.Keys(times)) > len(measured.usage.Keys(times+1)):
			// A counter rose by exactly our number. Twice is no coincidence.
			matches++
			if matches == 2 {
				return nil
			}
		}
	}
	return errTraffic
}
