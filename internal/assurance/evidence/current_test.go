package evidence

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
)

func TestAgeSampleSpansAllAgesInBoundedSpace(t *testing.T) {
	for _, objects := range []int{1, 2, sampleSize, 100_000} {
		var ages ageSample
		for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(objects) {
			ages.offer(strconv.Itoa(i+1), int64(i+1))
		}
		var revisions []int
		for _, name := range ages.names(sampleSize) {
			revision, _ := strconv.Atoi(name)
			revisions = append(revisions, revision)
		}
		if len(revisions) != min(objects, sampleSize) || slices.Min(revisions) != 1 || slices.Max(revisions) != objects {
			t.Errorf("of %d objects, the sample has the revisions %v", objects, revisions)
		}
		for i := 1; i < len(revisions); i++ {
			if gap := revisions[i] - revisions[i-1]; gap > 1+objects/10 {
				t.Errorf("of %d objects, the sample leaves out %d in a row: %v", objects, gap, revisions)
			}
		}
		if len(ages.kept) > agesKept {
			t.Errorf("%d objects were kept", len(ages.kept))
		}
	}
}
