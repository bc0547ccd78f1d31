package evidence

import (
	"cmp"
	"context"
	"errors"
	"time"

	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// CountByKey reads every object of a resource through the API, and counts those that a file would not read.
func (g *Gatherer) CountByKey(ctx context.Context, s assurance.Subject, change assurance.FileChange) assurance.KeyCount {
	count := assurance.KeyCount{Resource: catalog.Store(s.Resource.GVR.GroupResource())}
	err := g.countByKey(ctx, s, change, &count)
	switch {
	case errors.Is(err, errTraffic), errors.Is(err, errNoCounter):
		count.Doubt = err.Error()
	case err != nil:
		count.Unreadable = apierror.Message(err)
	}
	return count
}

func (g *Gatherer) countByKey(ctx context.Context, s assurance.Subject, change assurance.FileChange, count *assurance.KeyCount) error {
	scrape, err := g.Scrape(ctx, time.Time{})
	if err != nil {
		return err
	}
	lists, err := checkLists(ctx, scrape, s)
	if err != nil {
		return err
	}
	counters := &counterReader{scrape: scrape, resource: s.Resource}
	if !change.Next.Covers(count.Resource) {
		counters.fileWithoutRule = change.Next
	}
	kept := func(key keyconfig.Key) bool { return change.Reads(s.Resource.GVR.GroupResource(), key) }
	err = countOthers(ctx, counters, s, kept, count)
	switch {
	case err != nil:
		return err
	case lists.Verdict != verdict.Fine:
		count.Doubt = lists.Describe(nil)
	case counters.scrape.LostEtcdSince(scrape.State):
		count.Doubt = "an API server lost its connection to etcd during the count"
	}
	return nil
}

// countOthers counts the objects that are not under a kept key.
func countOthers(
	ctx context.Context, counters *counterReader, s assurance.Subject, kept func(keyconfig.Key) bool, count *assurance.KeyCount,
) error {
	// A bisection knows one wanted key, so all kept keys are counted as this one.
	anyKept := keyconfig.Key{Provider: "kept", Name: "kept"}
	others := newBisection(newCount(s), anyKept, func(ctx context.Context, names []cache.ObjectName, times int) (sample, error) {
		measured, err := counters.measure(ctx, names, times)
		joined := apiservers.Usage{}
		for key, reads := range measured.usage {
			if kept(key) {
				key = anyKept
			}
			joined[key] += reads
		}
		measured.usage = joined
		if len(measured.unreadable) > 0 {
			count.Unreadable = cmp.Or(count.Unreadable, measured.unreadable[0].Error())
		}
		return measured, err
	})
	var gap string
	err := eachWindow(ctx, counters.scrape.Conns[0].Metadata, s, func(names []cache.ObjectName) error {
		if counters.scrape.NoMetrics {
			gap = counters.scrape.Gap
			return nil
		}
		if err := counters.start(ctx, names); err != nil {
			return err
		}
		return others.add(ctx, names)
	})
	count.Count = others.Count
	count.Doubt = cmp.Or(gap, count.Doubt)
	delete(count.Forms, etcd.Form{Key: anyKept})
	return err
}
