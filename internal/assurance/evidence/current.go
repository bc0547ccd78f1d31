package evidence

import (
	"cmp"
	"context"
	"hash/maphash"
	"slices"
	"strconv"

	"k8s.io/klog/v2"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/etcd"
)

// agesKept bounds the objects from which the sample of every age is drawn.
const agesKept = 2048

// AreCurrent makes a no-op write to each named object, and reports whether the server stored none of them again.
type AreCurrent func(ctx context.Context, names []string) bool

// CurrentSet has the objects that etcd holds in the target form, in 8 bytes each. The zero value is empty.
// Should two digests ever collide, the count in etcd after the last write finds the object that was skipped.
type CurrentSet struct {
	seed    maphash.Seed
	digests []uint64
}

// Has reports whether an object, by "namespace/name" or "name", needs no write at a resourceVersion.
func (c CurrentSet) Has(name, resourceVersion string) bool {
	if len(c.digests) == 0 {
		return false
	}
	_, found := slices.BinarySearch(c.digests, c.digest(name, resourceVersion))
	return found
}

func (c CurrentSet) digest(name, resourceVersion string) uint64 {
	return maphash.Comparable(c.seed, [...]string{name, resourceVersion})
}

// Current reads etcd for the objects that need no write. It finds none without etcd, or when
// the stored form cannot be told. After reports an unusable etcd.
//
// A key's name can stand for two secrets, so it has to be earned: areCurrent makes a no-op write to objects of
// every age, and none is skipped unless the server finds them all current.
func (g *Gatherer) Current(ctx context.Context, before assurance.Observation, areCurrent AreCurrent) (CurrentSet, error) {
	if g.etcd == nil || !before.MayTrustStoredKey() {
		return CurrentSet{}, nil
	}
	scrape, err := g.pool.Scrape(ctx, g.began)
	if err != nil {
		return CurrentSet{}, err
	}
	current := CurrentSet{seed: maphash.MakeSeed()}
	var ages ageSample
	target := before.Target()
	_, err = g.scanObjects(ctx, &observed{Observation: before, scrape: scrape}, nil, func(object etcd.Object) {
		if target.Matches(object.Form) {
			current.digests = append(current.digests, current.digest(object.Name, strconv.FormatInt(object.Revision, 10)))
			ages.offer(object.Name, object.Revision)
		}
	})
	if err != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Cannot use etcd, so every object is written")
		return CurrentSet{}, nil
	}
	if target.Key.Local() && !areCurrent(ctx, ages.names(sampleSize)) {
		return CurrentSet{}, ctx.Err()
	}
	slices.Sort(current.digests)
	return current, ctx.Err()
}

// ageSample keeps objects of every age, always with the oldest and the newest among them.
type ageSample struct {
	offered int
	// Once there are too many, only every stride-th object is kept, so that late ones do not crowd out the others.
	stride         int
	kept           []agedObject
	oldest, newest agedObject
}

type agedObject struct {
	name     string
	revision int64
}

func (a *ageSample) offer(name string, revision int64) {
	object := agedObject{name: name, revision: revision}
	if a.offered == 0 || revision < a.oldest.revision {
		a.oldest = object
	}
	if revision > a.newest.revision {
		a.newest = object
	}
	a.stride = max(a.stride, 1)
	if a.offered%a.stride == 0 {
		a.kept = append(a.kept, object)
	}
	a.offered++
	if len(a.kept) == agesKept {
		a.kept = firstToLast(a.kept, agesKept/2)
		a.stride *= 2
	}
}

// names returns up to n objects at even distances in age.
func (a *ageSample) names(n int) (names []string) {
	if a.offered == 0 {
		return nil
	}
	byAge := slices.SortedFunc(slices.Values(append(a.kept, a.oldest, a.newest)), func(a, b agedObject) int {
		return cmp.Or(cmp.Compare(a.revision, b.revision), cmp.Compare(a.name, b.name))
	})
	for _, object := range firstToLast(slices.Compact(byAge), n) {
		names = append(names, object.name)
	}
	return names
}
