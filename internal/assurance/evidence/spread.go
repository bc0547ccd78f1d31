package evidence

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
)

// Behind a balancer that spreads requests, no server can be asked by itself. A request is
// repeated instead, until the servers' request counters show that each has answered it.

const mostSpreadReads = 1024

// readThroughBalancer is readThroughEach for such a balancer. Servers that have loaded one file are shown to have read
// some of the objects. Otherwise each is shown to have read each object of a sample.
func readThroughBalancer(ctx context.Context, o *observed, names []cache.ObjectName) (reads assurance.Reads, err error) {
	reads.NoObjects = len(names) == 0
	batches := [][]cache.ObjectName{names}
	if sample := spread(names, sampleSize); !o.State.SameKeys() && len(names) > 1 {
		batches = slices.Collect(slices.Chunk(sample, 1))
		if rest := slices.DeleteFunc(slices.Clone(names), func(name cache.ObjectName) bool { return slices.Contains(sample, name) }); len(rest) > 0 {
			batches = append(batches, rest)
		}
	}
	scrape, err := o.scrape.Again(ctx)
	for _, batch := range batches {
		var some assurance.Reads
		if err == nil && len(batch) > 0 {
			some, scrape, err = readUntilEachAnswers(ctx, o, scrape, batch)
		}
		if reads.Objects += some.Objects; some.Failure != "" && !reads.ReadByOthers {
			reads.Failure, reads.ReadByOthers = some.Failure, some.ReadByOthers
		}
	}
	return reads, err
}

func readUntilEachAnswers(ctx context.Context, o *observed, before *apiservers.Scrape, names []cache.ObjectName) (assurance.Reads, *apiservers.Scrape, error) {
	for times := 4 * len(before.Servers); ; times *= 4 {
		failures, err := getEach(ctx, before.Conns[0], o.Resource, names, times)
		if err != nil {
			return assurance.Reads{}, nil, err
		}
		after, err := before.Again(ctx)
		if err != nil {
			return assurance.Reads{}, nil, err
		}
		reads := sumUpReads(o, names, failures)
		answered := after.Answered(len(failures), o.Resource, func(t apiservers.Traffic) int { return t.Gets }, before.State)
		if before = after; slices.Min(answered) > 0 || reads.ReadByOthers {
			return reads, after, nil
		}
		if len(failures) >= mostSpreadReads {
			return assurance.Reads{Failure: cmp.Or(reads.Failure, fmt.Sprintf("not every API server behind the balancer could be shown to read %s", o.Resource))}, after, nil
		}
	}
}

func sumUpReads(o *observed, names []cache.ObjectName, failures []error) (reads assurance.Reads) {
	times := len(failures) / len(names)
	for i, name := range names {
		own := failures[i*times : (i+1)*times]
		switch at := slices.IndexFunc(own, func(err error) bool { return err != nil && !apierrors.IsNotFound(err) }); {
		case at >= 0 && !reads.ReadByOthers:
			reads.Failure = fmt.Sprintf("an API server cannot read %s %s (%s)", o.Resource, name, apierror.Message(own[at]))
			reads.ReadByOthers = slices.Contains(own, nil)
		case cmp.Or(own...) == nil:
			reads.Objects++
		}
	}
	return reads
}
