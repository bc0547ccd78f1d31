package evidence

import (
	"cmp"
	"context"
	"errors"
	"time"

	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/apierror"
	"github.com/svm-controller/svm-controller/internal/apiservers"
	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/catalog"
	"github.com/svm-controller/svm-controller/internal/encryption"
	"github.com/svm-controller/svm-controller/internal/storage"
)

// CheckEtcd returns an error unless etcd is seen to be this cluster's, or the API will not say.
func (g *Gatherer) CheckEtcd(ctx context.Context, scrape *apiservers.Scrape) error {
	_, err := g.checkEtcd(ctx, scrape.Conns[0].Metadata, false)
	return err
}

// CountByKey reads every object of a resource through the API, and counts those under a key that is not kept.
func (g *Gatherer) CountByKey(ctx context.Context, resource catalog.Resource, kept func(encryption.Key) bool) assurance.KeyCount {
	count := assurance.KeyCount{Resource: catalog.Store(resource.GVR.GroupResource())}
	scrape, err := g.Scrape(ctx, time.Time{})
	var objects []listed
	if err == nil {
		objects, err = listObjects(ctx, scrape.Conns[0].Metadata, assurance.Subject{Resource: resource}, false)
	}
	if err == nil && len(objects) > 0 {
		err = countOthers(ctx, &counterReader{scrape: scrape, resource: resource}, namesOf(objects), kept, &count)
	}
	if errors.Is(err, errTraffic) || errors.Is(err, errNoCounter) {
		count.Doubt = err.Error()
	} else if err != nil {
		count.Unreadable = apierror.Message(err)
	}
	return count
}

func countOthers(ctx context.Context, counters *counterReader, names []cache.ObjectName, kept func(encryption.Key) bool, count *assurance.KeyCount) (err error) {
	if counters.scrape.NoMetrics {
		count.Doubt = counters.scrape.Gap
		return nil
	}
	if err := counters.start(ctx, names); err != nil {
		return err
	}
	anyKept := encryption.Key{Provider: "kept", Name: "kept"}
	count.Count, err = bisect(ctx, names, anyKept, func(ctx context.Context, names []cache.ObjectName, times int) (sample, error) {
		r, err := counters.measure(ctx, names, times)
		joined := apiservers.Usage{}
		for key, reads := range r.usage {
			if kept(key) {
				key = anyKept
			}
			joined[key] += reads
		}
		if r.usage = joined; len(r.unreadable) > 0 {
			count.Unreadable = cmp.Or(count.Unreadable, r.unreadable[0].Error())
		}
		return r, err
	})
	delete(count.Forms, storage.Form{Key: anyKept})
	return err
}
