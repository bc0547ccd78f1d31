package evidence

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/retry"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/verdict"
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
		if failures[i], err = getEach(ctx, conn, o.Resource, names, 1); err != nil {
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
			reads.Failure, reads.ReadByOthers = failure, read > 0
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
		objects = spread(objects, sampleSize)
	}
	return readThroughEach(ctx, o, namesOf(objects))
}

// readsAlone finds out, without a write, whether servers with different files can read each other's writes.
func (g *Gatherer) readsAlone(ctx context.Context, o *observed) (err error) {
	if o.Reads, err = readSample(ctx, o, false); err != nil {
		return err
	}
	before, err := g.rescrape(ctx, o.scrape)
	if err != nil {
		return err
	}
	o.update(before)
	key := o.ShownWriteKey()
	if o.Reads.Failure != "" || o.Reads.Objects == 0 || key == (keyconfig.Key{}) || key == keyconfig.Plaintext() {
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
	if o.Reads, err = readThroughEach(ctx, o, newest); err != nil {
		return err
	}
	after, err := before.Again(ctx)
	if err != nil {
		return err
	}
	_, mostStale := measured.bounds(key)
	o.Reads.UnderWriteKey = mostStale < len(measured.read) && o.Reads.Objects == len(newest) &&
		slices.EqualFunc(before.Servers, after.Servers, func(a, b apiservers.Server) bool { return a.FailedReads(key.Name) == b.FailedReads(key.Name) })
	return nil
}

// spread picks up to n items at even distances, with the first and the last among them.
func spread[T any](items []T, n int) []T {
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
	return apierror.Classify(err) == apierror.Unreadable || apierrors.IsInternalError(err) && !isOutage(err)
}

type listed struct {
	name     cache.ObjectName
	revision int64
}

func namesOf(objects []listed) []cache.ObjectName {
	names := make([]cache.ObjectName, len(objects))
	for i, object := range objects {
		names[i] = object.name
	}
	return names
}

// listObjects lists the objects, or with firstPage only a few of them.
func listObjects(ctx context.Context, client metadata.Interface, s assurance.Subject, firstPage bool) (objects []listed, err error) {
	err = eachPage(ctx, client, s, func() { objects = nil }, func(page []metav1.PartialObjectMetadata) bool {
		for _, item := range page {
			revision, _ := strconv.ParseInt(item.ResourceVersion, 10, 64) // It only orders a sample.
			objects = append(objects, listed{cache.NewObjectName(item.Namespace, item.Name), revision})
		}
		return !firstPage || len(objects) == 0
	})
	return objects, err
}

// requireWholeLists returns an error unless the lists that follow are shown to have all that etcd does.
func requireWholeLists(ctx context.Context, scrape *apiservers.Scrape, s assurance.Subject) error {
	lists, err := checkLists(ctx, scrape, s)
	if err == nil && lists.Verdict != verdict.Fine {
		return errors.New(lists.Describe(nil))
	}
	return err
}

// eachPage lists while more returns true. It begins again if a continue token expires.
func eachPage(ctx context.Context, client metadata.Interface, s assurance.Subject, begin func(), more func([]metav1.PartialObjectMetadata) bool) error {
	first := metav1.ListOptions{Limit: listPageSize}
	if !s.Aggregated {
		first.Continue = metaclient.FirstPageToken()
	}
	return retry.OnError(retry.DefaultRetry, apierrors.IsResourceExpired, func() error {
		begin()
		for _, namespace := range s.Resource.Scopes(s.Namespaces) {
			for options := first; ; {
				page, err := client.Resource(s.Resource.GVR).Namespace(namespace).List(ctx, options)
				if err != nil {
					return fmt.Errorf("listing %s: %w", s.Resource, err)
				}
				if !more(page.Items) {
					return nil
				}
				if options.Continue = page.Continue; options.Continue == "" {
					break
				}
			}
		}
		return nil
	})
}
