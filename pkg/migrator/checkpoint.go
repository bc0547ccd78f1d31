package migrator

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/assurance"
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
	// Scope is a digest of what was asked for and of the stored form. Servers is the API servers' fingerprint.
	Scope     string `json:"scope"`
	Servers   string `json:"servers,omitempty"`
	Watermark string `json:"watermark"`
	// After is the last key up to which every object is done, but for those in Retry.
	After string   `json:"after,omitempty"`
	Retry []string `json:"retry,omitempty"`
	// Counts and Findings are those of the objects that are done, and the total.
	Counts   Counts         `json:"counts"`
	Findings []ObjectReport `json:"findings,omitempty"`
	Backup   string         `json:"backup,omitempty"`
	History  history        `json:"history,omitzero"`
}

// parseCheckpoint returns nil for a checkpoint that cannot be used.
func parseCheckpoint(encoded string) *checkpoint {
	var saved checkpoint
	if err := json.Unmarshal([]byte(encoded), &saved); err != nil {
		return nil
	}
	if saved.Format != checkpointFormat || saved.Watermark == "" || saved.Counts.Failed != 0 {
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

// empty reports whether the checkpoint was made when the resource had no objects.
func (c *checkpoint) empty() bool {
	return c.Counts.Total == 0 && c.After == "" && len(c.History.UIDs) == 0
}

// scope digests all that decides whether finished work still counts.
func scope(request Request, t target) string {
	parts := fmt.Append(nil, t.form(), request.Namespaces, request.DryRun, request.ManagedFields)
	// Behind a webhook, a checkpoint whose scope lacks this word may call an object finished without its relabel. No trim may rest on that.
	convertsOldVersions := t.crd != nil && t.crd.ConvertsByWebhook() && len(t.crd.OldStoredVersions()) > 0
	if convertsOldVersions && request.ManagedFields == ManagedFieldsAuto {
		parts = append(parts, " relabelled"...)
	}
	digest := sha256.Sum256(parts)
	return hex.EncodeToString(digest[:12])
}

// resumePoint is the earlier work that a run may carry on from, and the rules for when it counts.
type resumePoint struct {
	saved *checkpoint // Nil if there is none.
	// notBefore is when the user asked, or the run last started over. Older readings of the cluster are not used.
	notBefore time.Time
	request   Request
	clock     clock.PassiveClock
	status    *reporter
}

// check discards work that was towards another target.
func (r *resumePoint) check(t target) {
	if r.saved == nil {
		return
	}
	before, err := assurance.ParseFingerprint(r.saved.Servers)
	moved := before.MovedTo(t.servers.Fingerprint())
	switch {
	case r.saved.Scope != scope(r.request, t):
		r.discard("the checkpoint is for another storage version, CRD generation or scope")
	case err != nil:
		r.discard(err.Error())
	case moved != "":
		r.discard(moved)
	case r.saved.empty():
		r.saved = nil // No object ties its watermark to this cluster, and no work is lost that would deserve a warning.
	}
}

// base returns the checkpoint to start from: the saved one, or else an empty one whose watermark is the resourceVersion of the list.
func (r *resumePoint) base(t target, toDo gcmonitor.Snapshot) checkpoint {
	history := newHistory(t, toDo.Objects)
	if r.saved == nil {
		return checkpoint{
			Format:    checkpointFormat,
			Scope:     scope(r.request, t),
			Servers:   t.servers.Fingerprint().String(),
			Watermark: toDo.ResourceVersion,
			History:   history,
		}
	}
	base := *r.saved
	base.History.Spec = history.Spec
	if len(history.UIDs) >= len(base.History.UIDs) {
		base.History.UIDs = history.UIDs
	}
	return base
}

// discard drops all progress.
func (r *resumePoint) discard(why string) {
	r.saved = nil
	r.notBefore = r.clock.Now()
	r.status.reset("started over: " + why)
}
