package migrator

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"slices"
	"time"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/writer"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

const (
	uidSamples = 8
	// A restore stops all writes for longer than minStop. The longest maxStops are remembered.
	minStop  = 200 * time.Millisecond
	maxStops = 8
)

// history is the part of a checkpoint that shows whether its work was done on this cluster, and is still there.
// Checkpoints of the first release lack it.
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

func uidDigest(object gcmonitor.Object) uint32 { return uint32(digest(string(object.UID()))) } //nolint:gosec // Half of a digest is enough.

func stateDigest(object gcmonitor.Object) uint64 {
	return digest(fmt.Sprint(object.UID(), "/", object.ResourceVersion()))
}

func digest(text string) uint64 {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(text))
	return hash.Sum64()
}

// whyForeign says why the checkpoint is not shown to be from this cluster and its history, or returns "".
func (c *checkpoint) whyForeign(t target, now gcmonitor.Snapshot) string {
	sampled := func(object gcmonitor.Object) bool { return slices.Contains(c.History.UIDs, uidDigest(object)) }
	switch {
	case writer.Later(c.Watermark, now.ResourceVersion):
		return "the checkpoint is ahead of the cluster, which may have been restored from a backup"
	case len(c.History.UIDs) == 0:
		if !c.vouchedForWithoutHistory(t) {
			return "nothing shows that the checkpoint is from this cluster"
		}
	case !slices.ContainsFunc(now.Objects, sampled):
		return "none of the objects that the checkpoint knows is here, so it may be from another cluster"
	case c.History.Spec != t.specWrite():
		return specRewritten
	}
	return ""
}

const specRewritten = "the CRD's spec was written again"

func (c *checkpoint) vouchedForWithoutHistory(t target) bool {
	if t.crd != nil { // Its uid is part of the scope.
		return !writer.Later(t.crd.Metadata.ResourceVersion, c.Watermark)
	}
	before, _ := assurance.ParseFingerprint(c.Servers) // One that cannot be read vouches for nothing.
	return before.SameClusterOrCounted(t.servers)
}

// inDoubt returns the finished objects that a restore may have undone. Whatever is past
// the watermark is in the new form, and the others need a look only if their sum has changed.
func (c *checkpoint) inDoubt(objects []gcmonitor.Object) (doubted []gcmonitor.Object, sum uint64) {
	for _, object := range objects {
		if c.covers(object.Key()) && !writer.Later(object.ResourceVersion(), c.Watermark) {
			doubted, sum = append(doubted, object), sum+stateDigest(object)
		}
	}
	if sum == c.History.Unwritten {
		return nil, sum
	}
	return doubted, sum
}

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
		l.longest = append(l.longest, stop{l.newest, length})
		slices.SortStableFunc(l.longest, func(a, b stop) int { return cmp.Compare(b.length, a.length) })
		l.longest = l.longest[:min(len(l.longest), maxStops)]
	}
	if l.writtenAt = now; !writer.Later(l.newest, resourceVersion) {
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
