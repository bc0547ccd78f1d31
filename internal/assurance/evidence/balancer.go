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
func readThroughBalancer(ctx context.Context, o *observed, names []cache.ObjectName) (assurance.Reads, error) {
	reads := assurance.Reads{NoObjects: len(names) == 0}
	scrape, err := o.scrape.Again(ctx)
	if err != nil || len(names) == 0 {
		return reads, err
	}
	batches := [][]cache.ObjectName{names}
	if !o.State.SameKeys() {
		batches = sampleThenRest(names)
	}
	for _, batch := range batches {
		var some assurance.Reads
		some, scrape, err = readUntilEachAnswers(ctx, o, scrape, batch)
		if err != nil {
			return reads, err
		}
		reads.Objects += some.Objects
		if some.Failure != "" && !reads.ReadByOthers {
			reads.Failure = some.Failure
			reads.ReadByOthers = some.ReadByOthers
		}
	}
	return reads, nil
}

// sampleThenRest gives each object of a sample a batch of its own, and all the others one together.
func sampleThenRest(names []cache.ObjectName) [][]cache.ObjectName {
	sample := firstToLast(names, sampleSize)
	batches := slices.Collect(slices.Chunk(sample, 1))
	rest := slices.DeleteFunc(slices.Clone(names), func(name cache.ObjectName) bool { return slices.Contains(sample, name) })
	if len(rest) > 0 {
		batches = append(batches, rest)
	}
	return batches
}

func readUntilEachAnswers(
	ctx context.Context, o *observed, before *apiservers.Scrape, names []cache.ObjectName,
) (assurance.Reads, *apiservers.Scrape, error) {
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
		if slices.Min(answered) > 0 || reads.ReadByOthers {
			return reads, after, nil
		}
		if len(failures) >= mostSpreadReads {
			notShown := fmt.Sprintf("not every API server behind the balancer could be shown to read %s", o.Resource)
			return assurance.Reads{Failure: cmp.Or(reads.Failure, notShown)}, after, nil
		}
		before = after
	}
}

func sumUpReads(o *observed, names []cache.ObjectName, failures []error) (reads assurance.Reads) {
	times := len(failures) / len(names)
	for i, name := range names {
		own := failures[i*times : (i+1)*times]
		at := slices.IndexFunc(own, func(err error) bool { return err != nil && !apierrors.IsNotFound(err) })
		switch {
		case at >= 0 && !reads.ReadByOthers:
			reads.Failure = fmt.Sprintf("an API server cannot read %s %s (%s)", o.Resource, name, apierror.Message(own[at]))
			reads.ReadByOthers = slices.Contains(own, nil)
		case cmp.Or(own...) == nil:
			reads.Objects++
		}
	}
	return reads
}
