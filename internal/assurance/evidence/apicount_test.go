package evidence

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// fakeCluster simulates the counters, and other clients that add up to so many reads to each of them.
type fakeCluster struct {
	names              []cache.ObjectName
	stale              map[string]bool
	oldNoise, newNoise int
	random             *rand.Rand
}

func newCluster(seed uint64, objects, stale int) *fakeCluster {
	c := &fakeCluster{stale: map[string]bool{}, random: rand.New(rand.NewPCG(seed, 0))}
	for i := range objects {
		c.names = append(c.names, cache.NewObjectName("ns", fmt.Sprint(i)))
	}
	for _, i := range c.random.Perm(objects)[:stale] {
		c.stale[c.names[i].String()] = true
	}
	return c
}

func (c *fakeCluster) count(t *testing.T) etcd.Count {
	oldKey, newKey := keyconfig.Key{Provider: "aescbc", Name: "k1"}, keyconfig.Key{Provider: "aescbc", Name: "k2"}
	count, err := bisect(t.Context(), c.names, newKey, func(_ context.Context, names []cache.ObjectName, times int) (sample, error) {
		usage := apiservers.Usage{oldKey: c.random.IntN(c.oldNoise + 1), newKey: c.random.IntN(c.newNoise + 1)}
		for _, name := range names {
			if c.stale[name.String()] {
				usage[oldKey] += times
			} else {
				usage[newKey] += times
			}
		}
		return sample{read: names, times: times, usage: usage}, nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return count
}

func TestTrafficNeverHidesOrInventsAStaleObject(t *testing.T) {
	levels := []int{0, 0, 1, 5, 100, 5000}
	for seed := range uint64(400) {
		pick := rand.New(rand.NewPCG(seed, 1))
		objects := 1 + pick.IntN(1200)
		c := newCluster(seed, objects, min([]int{0, 1, 3, objects / 2, objects}[pick.IntN(5)], objects))
		c.oldNoise, c.newNoise = levels[pick.IntN(len(levels))], levels[pick.IntN(len(levels))]
		count := c.count(t)
		if count.Objects != objects || count.Stale > len(c.stale) || count.Stale+count.Undecided < len(c.stale) {
			t.Fatalf("seed %d: %d of %d are stale, but counted %+v", seed, len(c.stale), objects, count)
		}
		if slices.ContainsFunc(count.StaleObjects, func(name string) bool { return !c.stale[name] }) {
			t.Fatalf("seed %d: named a current object", seed)
		}
		if c.oldNoise+c.newNoise == 0 && (count.Stale != len(c.stale) || count.Undecided > 0) {
			t.Fatalf("seed %d: a quiet count is not exact: %+v", seed, count)
		}
	}
}

func TestOneStaleObjectIsNamedUnderTraffic(t *testing.T) {
	c := newCluster(1, 5000, 1)
	c.newNoise = 100
	if count := c.count(t); len(count.StaleObjects) != 1 || count.Undecided > 0 {
		t.Errorf("counted %+v", count)
	}
}

func TestASecondSecretEndsTheSearch(t *testing.T) {
	key, reads := keyconfig.Key{Provider: "aesgcm", Name: "k1"}, 0
	count, err := bisect(t.Context(), newCluster(1, 50, 0).names, key, func(_ context.Context, names []cache.ObjectName, times int) (sample, error) {
		n := len(names) * times
		reads += n
		return sample{read: names, times: times, usage: apiservers.Usage{key: n, {Provider: "undecryptable by k1"}: n}}, nil
	})
	if err != nil || count.Undecided != 50 || reads != 50 {
		t.Errorf("after %d reads, counted %+v: %v", reads, count, err)
	}
}

func bisect(ctx context.Context, names []cache.ObjectName, want keyconfig.Key, measure measureFunc) (etcd.Count, error) {
	b := newBisection(newCount(assurance.Subject{}), want, measure)
	err := b.add(ctx, names)
	return b.Count, err
}
