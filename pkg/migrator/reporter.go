package migrator

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/engine/writer"
	"github.com/svm-controller/svm-controller/internal/safetext"
)

const (
	reportInterval = 100 * time.Millisecond
	maxWarnings    = 10
)

// reporter owns a run's Status. The slices in it are replaced and never changed, so copies can be handed out.
type reporter struct {
	publish      func(Status)
	clock        clock.Clock
	retryTimeout time.Duration
	// halt is the harm that ends the run, whether a probe or a pass did it.
	halt writer.Halt

	mu     sync.Mutex
	status Status
	// waiting, if set, is shown in place of the step's own reason and message.
	waiting *Error
}

func (r *reporter) update(change func(*Status)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.status)
	r.status.Message = safetext.Clip(r.status.Message, maxMessage)
	shown := r.status
	if r.waiting != nil {
		shown.Reason, shown.Message = r.waiting.Reason, r.waiting.Message
	}
	if shown.Reason.Waiting() {
		shown.EstimatedCompletion = time.Time{}
	}
	r.publish(shown)
}

func (r *reporter) get() Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.status
}

func (r *reporter) set(reason Reason, message string) {
	if old := r.get(); reason != old.Reason || message != old.Message {
		r.update(func(s *Status) { s.Reason, s.Message = reason, message })
	}
}

// showWait shows what the present step is waiting for, until clearWait.
func (r *reporter) showWait(reason Reason, message string) {
	r.update(func(*Status) { r.waiting = failf(reason, "%s", message) })
}

func (r *reporter) clearWait() {
	r.mu.Lock()
	shown := r.waiting != nil
	r.mu.Unlock()
	if shown {
		r.update(func(*Status) { r.waiting = nil })
	}
}

// warn adds a warning, which goes out with the next update.
func (r *reporter) warn(warning string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	warning = safetext.Clip(warning, maxReportMessage)
	if warnings := r.status.Warnings; !slices.Contains(warnings, warning) {
		r.status.Warnings = append(slices.Clone(warnings[max(len(warnings)+1-maxWarnings, 0):]), warning)
	}
}

// resume shows a checkpoint's progress from the start, so that an early status does not lose it.
func (r *reporter) resume(encoded string) *checkpoint {
	saved := parseCheckpoint(encoded)
	if saved != nil {
		r.status = Status{
			Checkpoint: encoded,
			Watermark:  saved.Watermark,
			Counts:     saved.Counts,
			Findings:   saved.Findings,
			Backup:     saved.Backup,
		}
	} else if encoded != "" {
		r.warn("started over: the checkpoint could not be read")
	}
	return saved
}

// reset forgets all progress. Fields that were lost stay on record, as a warning.
func (r *reporter) reset(warning string) {
	before := r.get()
	pruned := slices.IndexFunc(before.Findings, func(f ObjectReport) bool { return f.Reason == FindingPruned })
	if pruned >= 0 && before.Backup != "" {
		example := before.Findings[pruned]
		r.warn(fmt.Sprintf("before starting over, %s lost fields, such as %s: %s",
			safetext.Counted(before.Counts.Pruned, "object"), example.key(), example.Message))
	}
	r.warn(warning)
	r.update(func(s *Status) {
		*s = Status{Reason: ReasonResolving, Message: warning, Warnings: s.Warnings, Backup: s.Backup}
		r.waiting = nil
	})
}

// end returns the last status, which is not published. That of a run that was stopped says what it was waiting for.
func (r *reporter) end(failure *Error, failed bool) Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	status := r.status
	if r.waiting != nil {
		status.Reason, status.Message = r.waiting.Reason, r.waiting.Message
	}
	status.EstimatedCompletion = time.Time{}
	if failed {
		status.Reason, status.Message = failure.Reason, failure.Message
		status.Assurance, status.AssuranceMessage = "", ""
	}
	return status
}

// succeed is not published: success is for the caller of Migrate to announce.
func (r *reporter) succeed(reason Reason, message string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.status.Reason = reason
	r.status.Message = message
	r.status.Checkpoint = ""
	r.waiting = nil
}

// every calls report at the report interval, until stop is called.
func (r *reporter) every(ctx context.Context, report func()) (stop func()) {
	return every(ctx, r.clock, reportInterval, func(context.Context) { report() })
}
