package migrator

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

const (
	checkpointFormat = 1
	// maxRetries bounds a checkpoint's size. It goes no further than the failure after these.
	maxRetries = 200
)

// checkpoint is stored in users' objects and files: later releases must still read this format.
type checkpoint struct {
	Format int `json:"format"`
	// Scope is a digest of what was asked for and of the stored form. Servers marks the keys.
	Scope     string `json:"scope"`
	Servers   string `json:"servers,omitempty"`
	Watermark string `json:"watermark"`
	// After is the last key up to which every object is done, but for those in Retry.
	After string   `json:"after,omitempty"`
	Retry []string `json:"retry,omitempty"`
	// Counts and Findings are those of the objects that are done, and the total.
	Counts   Counts         `json:"counts"`
	Findings []ObjectReport `json:"findings,omitempty"`
}

func parseCheckpoint(encoded string) *checkpoint {
	var saved checkpoint
	if json.Unmarshal([]byte(encoded), &saved) != nil || saved.Format != checkpointFormat || saved.Counts.Failed != 0 {
		return nil
	}
	slices.Sort(saved.Retry)
	return &saved
}

func (c *checkpoint) String() string {
	encoded, err := json.Marshal(c)
	if err != nil || c.Watermark == "" {
		return "" // Without a checkpoint, the work is only done again.
	}
	return string(encoded)
}

func (c *checkpoint) covers(key string) bool {
	_, retry := slices.BinarySearch(c.Retry, key)
	return key <= c.After && !retry
}

// scope digests all that decides whether finished work still counts.
func scope(request Request, t target) string {
	digest := sha256.Sum256(fmt.Append(nil, t.form(), request.Namespaces, request.DryRun, request.ManagedFields))
	return hex.EncodeToString(digest[:12])
}

// base returns the checkpoint to start from: the saved one if it still counts,
// or else an empty one whose watermark is the snapshot's resourceVersion.
func (r *run) base(t target, snapshot gcmonitor.Snapshot) checkpoint {
	if r.resume != nil && after(r.resume.Watermark, snapshot.ResourceVersion) {
		r.forget("the checkpoint is ahead of the cluster, which may have been restored from a backup")
	}
	if r.resume != nil {
		return *r.resume
	}
	return checkpoint{Format: checkpointFormat, Scope: scope(r.request, t), Servers: t.servers.Mark, Watermark: snapshot.ResourceVersion}
}

// dropVoidCheckpoint forgets work that was towards another target.
func (r *run) dropVoidCheckpoint(t target) {
	if r.resume == nil {
		return
	}
	if r.resume.Scope != scope(r.request, t) {
		r.forget("the checkpoint is for another storage version, CRD generation or scope")
	} else if why := r.prover.Moved(r.resume.Servers, t.servers); why != "" {
		r.forget(why)
	}
}

// after reports whether resourceVersion a is known to be later than b.
func after(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order > 0
}
