package evidence

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/retry"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// sampleSize is how many objects are read through every server.
const sampleSize = 16

// readThroughEach reads objects from etcd through every server. An error is an outage, or a missing permission.
func readThroughEach(ctx context.Context, o *observed, names []cache.ObjectName) (assurance.Reads, error) {
	if o.State.Spread {
		return readThroughBalancer(ctx, o, names)
	}
	failures := make([][]error, len(o.scrape.Conns))
	for i, conn := range o.scrape.Conns {
		var err error
		failures[i], err = getEach(ctx, conn, o.Resource, names, 1)
		if err != nil {
			return assurance.Reads{}, err
		}
	}
	reads := assurance.Reads{NoObjects: len(names) == 0}
	for n, name := range names {
		read, failure := 0, ""
		for i, server := range o.State.Servers {
			if err := failures[i][n]; err == nil {
				read++
			} else if !apierrors.IsNotFound(err) {
				failure = fmt.Sprintf("%s cannot read %s %s (%s)", server.Name(), o.Resource, name, apierror.Message(err))
			}
		}
		switch {
		case read == len(failures):
			reads.Objects++
		case failure != "" && !reads.ReadByOthers:
			reads.Failure = failure
			reads.ReadByOthers = read > 0
		}
	}
	return reads, nil
}

// readSample reads a few objects through every server, or with all, every object.
func readSample(ctx context.Context, o *observed, all bool) (assurance.Reads, error) {
	objects, err := listObjects(ctx, o.scrape.Conns[0].Metadata, o.Subject, !all)
	if err != nil {
		return assurance.Reads{}, err
	}
	if !all {
		objects = firstToLast(objects, sampleSize)
	}
	return readThroughEach(ctx, o, namesOf(objects))
}

// readsAlone finds out, without a write, whether servers with different files can read each other's writes.
func (g *Gatherer) readsAlone(ctx context.Context, o *observed) (err error) {
	o.Reads, err = readSample(ctx, o, false)
	if err != nil {
		return err
	}
	before, err := g.rescrape(ctx, o.scrape)
	if err != nil {
		return err
	}
	o.update(before)
	key := o.ShownWriteKey()
	allRead := o.Reads.Failure == "" && o.Reads.Objects > 0
	encrypts := key != keyconfig.Key{} && key != keyconfig.Plaintext()
	if !allRead || !encrypts {
		return nil
	}
	// The newest objects are the likeliest to be under the write key.
	objects, err := listObjects(ctx, o.scrape.Conns[0].Metadata, o.Subject, false)
	if err != nil {
		return err
	}
	slices.SortFunc(objects, func(a, b listed) int { return cmp.Compare(b.revision, a.revision) })
	newest := namesOf(objects[:min(len(objects), sampleSize)])
	counters := &counterReader{scrape: before, resource: o.Resource}
	measured, err := counters.measure(ctx, newest, 1)
	if err != nil {
		return err
	}
	o.Reads, err = readThroughEach(ctx, o, newest)
	if err != nil {
		return err
	}
	after, err := before.Again(ctx)
	if err != nil {
		return err
	}
	_, mostStale := measured.bounds(key)
	someUnderKey := mostStale < len(measured.read)
	noSecondSecret := slices.EqualFunc(before.Servers, after.Servers, func(a, b apiservers.Server) bool {
		return a.FailedReads(key.Name) == b.FailedReads(key.Name)
	})
	o.Reads.UnderWriteKey = someUnderKey && o.Reads.Objects == len(newest) && noSecondSecret
	return nil
}

// firstToLast picks up to n items at even distances, with the first and the last among them.
func firstToLast[T any](items []T, n int) []T {
	if len(items) <= n {
		return items
	}
	picked := make([]T, n)
	for i := range picked {
		picked[i] = items[i*(len(items)-1)/(n-1)]
	}
	return picked
}

// getEach reads each object a number of times. It returns the errors that concern one object only, by request.
func getEach(ctx context.Context, conn *apiservers.Conn, resource catalog.Resource, names []cache.ObjectName, times int) ([]error, error) {
	client := conn.Metadata.Resource(resource.GVR)
	failures := make([]error, len(names)*times)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(readsInFlight)
	for i := range failures {
		group.Go(func() error {
			name := names[i/times]
			err := retry.OnError(retry.DefaultBackoff, isPassing, func() error {
				_, err := client.Namespace(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
				return err
			})
			if err == nil || isAboutStorage(err) || apierror.IsGone(err, resource.GVR.Resource, name.Name) {
				failures[i] = err
				return nil
			}
			return fmt.Errorf("reading %s %s: %w", resource, name, err)
		})
	}
	return failures, group.Wait()
}

func isAboutStorage(err error) bool {
	return apierror.Classify(err) == apierror.Unreadable || apierrors.IsInternalError(err) && !apierror.IsOutage(err)
}
