package migrator

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"slices"
	"time"

	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

const (
	uidSamples = 8
	// A restore stops all writes for longer than minStop. The longest maxStops are remembered.
	minStop  = 200 * time.Millisecond
	maxStops = 8
)

// history is the part of a checkpoint that shows whether its work was done on this cluster, and is still there.
// A checkpoint without it opens, and the run starts over.
type history struct {
	// UIDs has digests of a few objects' uids. Another cluster has none of them.
	UIDs []uint32 `json:"uids,omitempty"`
	// Spec identifies the write of a CRD's spec. After a restore, another write can have the same generation.
	Spec string `json:"spec,omitempty"`
	// Unwritten sums the digests of the finished objects that were not written after the watermark.
	Unwritten uint64 `json:"unwritten,omitempty,string"`
	// Stops has the last resourceVersion that was written before each long stop in the writing, and last of all the newest.
	Stops []string `json:"stops,omitempty"`
}

func newHistory(t target, objects []gcmonitor.Object) history {
	h := history{Spec: t.specWrite()}
	for i := 0; i < len(objects); i += 1 + len(objects)/uidSamples {
		h.UIDs = append(h.UIDs, uidDigest(objects[i]))
	}
	return h
}

func uidDigest(object gcmonitor.Object) uint32 {
	return uint32(digest(string(object.UID()))) //nolint:gosec // Half of a digest is enough.
}

func stateDigest(object gcmonitor.Object) uint64 {
	return digest(fmt.Sprint(object.UID(), "/", object.ResourceVersion()))
}

// stateSet keeps 8 bytes of each object. Call sort between adding and asking.
type stateSet []uint64

func (s *stateSet) add(object gcmonitor.Object) { *s = append(*s, stateDigest(object)) }

func (s *stateSet) sort() {
	slices.Sort(*s)
	*s = slices.Compact(*s)
}

func (s *stateSet) has(object gcmonitor.Object) bool {
	_, found := slices.BinarySearch(*s, stateDigest(object))
	return found
}

func (s *stateSet) sum() (sum uint64) {
	for _, state := range *s {
		sum += state
	}
	return sum
}

// earlierWork is what a list shows of the work in a checkpoint.
type earlierWork struct {
	saved *checkpoint
	// recognised means that one of the objects which the checkpoint has sampled is there.
	recognised bool
	// unwritten has the finished objects that a restore may have undone. Whatever is past the watermark is in the new form.
	unwritten stateSet
}

// leavesToDo is a filter for the list, which takes note of what it leaves out.
func (e *earlierWork) leavesToDo(object gcmonitor.Object) bool {
	e.recognised = e.recognised || slices.Contains(e.saved.History.UIDs, uidDigest(object))
	if e.saved.finishedUnwritten(object) {
		e.unwritten.add(object)
	}
	return !e.saved.covers(object.Key())
}

// inDoubt reports whether the unwritten objects are not all as they were.
func (e *earlierWork) inDoubt() bool {
	e.unwritten.sort()
	return len(e.unwritten) > 0 && e.unwritten.sum() != e.saved.History.Unwritten
}

func (c *checkpoint) finishedUnwritten(object gcmonitor.Object) bool {
	return c.covers(object.Key()) && !metaclient.Later(object.ResourceVersion(), c.Watermark)
}

func digest(text string) uint64 {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(text))
	return hash.Sum64()
}

// whyForeign says why the checkpoint is not shown to be from this cluster and its history, or returns "".
func (c *checkpoint) whyForeign(t target, listedAt string, recognised bool) string {
	switch {
	case metaclient.Later(c.Watermark, listedAt):
		return "the checkpoint is ahead of the cluster, which may have been restored from a backup"
	case len(c.History.UIDs) == 0:
		return "nothing shows that the checkpoint is from this cluster"
	case !recognised:
		return "none of the objects that the checkpoint knows is here, so it may be from another cluster"
	case c.History.Spec != t.specWrite():
		return specRewritten
	}
	return ""
}

const specRewritten = "the CRD's spec was written again"

// stopLog notices where the writing stopped for a while, since only there can etcd have been restored.
type stopLog struct {
	inherited []string
	longest   []stop
	newest    string
	writtenAt time.Time
}

type stop struct {
	after  string
	length time.Duration
}

func (l *stopLog) wrote(resourceVersion string, now time.Time) {
	if length := now.Sub(l.writtenAt); l.newest != "" && length >= minStop {
		l.longest = append(l.longest, stop{after: l.newest, length: length})
		slices.SortStableFunc(l.longest, func(a, b stop) int { return cmp.Compare(b.length, a.length) })
		l.longest = l.longest[:min(len(l.longest), maxStops)]
	}
	l.writtenAt = now
	if !metaclient.Later(l.newest, resourceVersion) {
		l.newest = resourceVersion
	}
}

func (l *stopLog) stops() []string {
	stops := slices.Clone(l.inherited[max(len(l.inherited)-maxStops, 0):])
	for _, s := range slices.Backward(l.longest) {
		stops = append(stops, s.after)
	}
	if l.newest != "" {
		stops = append(stops, l.newest)
	}
	return stops
}
