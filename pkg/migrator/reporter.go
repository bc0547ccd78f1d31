package migrator

import (
	"slices"
	"sync"
	"time"

	"github.com/svm-controller/svm-controller/internal/safetext"
)

const (
	reportInterval = 100 * time.Millisecond
	maxWarnings    = 10
)

// reporter owns a run's Status. The slices in it are replaced and never changed, so copies can be handed out.
type reporter struct {
	publish func(Status)

	mu     sync.Mutex
	status Status
	// holdUp, if set, is shown in place of the stage's own reason and message.
	holdUp *Error
}

func (p *reporter) update(change func(*Status)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(&p.status)
	p.status.Message = safetext.Clip(p.status.Message, maxMessage)
	shown := p.status
	if p.holdUp != nil {
		shown.Reason, shown.Message = p.holdUp.Reason, p.holdUp.Message
	}
	if shown.Reason.Waiting() {
		shown.EstimatedCompletion = time.Time{}
	}
	p.publish(shown)
}

func (p *reporter) get() Status {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.status
}

func (p *reporter) set(reason Reason, message string) {
	if old := p.get(); reason != old.Reason || message != old.Message {
		p.update(func(s *Status) { s.Reason, s.Message = reason, message })
	}
}

// hold shows what the present stage is waiting for, until release.
func (p *reporter) hold(reason Reason, message string) {
	p.update(func(*Status) { p.holdUp = failf(reason, "%s", message) })
}

func (p *reporter) release() {
	p.mu.Lock()
	held := p.holdUp != nil
	p.mu.Unlock()
	if held {
		p.update(func(*Status) { p.holdUp = nil })
	}
}

// warn adds a warning, which goes out with the next update.
func (p *reporter) warn(warning string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	warning = safetext.Clip(warning, maxReportMessage)
	if warnings := p.status.Warnings; !slices.Contains(warnings, warning) {
		p.status.Warnings = append(slices.Clone(warnings[max(len(warnings)+1-maxWarnings, 0):]), warning)
	}
}

// resume shows a checkpoint's progress from the start, so that an early status does not lose it.
func (p *reporter) resume(encoded string) {
	if saved := parseCheckpoint(encoded); saved != nil {
		p.status = Status{Checkpoint: encoded, Watermark: saved.Watermark, Counts: saved.Counts, Findings: saved.Findings}
	} else if encoded != "" {
		p.warn("started over: the checkpoint could not be read")
	}
}

func (p *reporter) reset(warning string) {
	p.warn(warning)
	p.update(func(s *Status) { *s = Status{Reason: ReasonResolving, Message: warning, Warnings: s.Warnings} })
}

// end returns the last status, which is not published.
func (p *reporter) end(failure *Error, failed bool) Status {
	status := p.get()
	status.EstimatedCompletion = time.Time{}
	if failed {
		status.Reason, status.Message = failure.Reason, failure.Message
		status.Assurance, status.AssuranceMessage = "", ""
	}
	return status
}

// succeed is not published: success is for the caller of Migrate to announce.
func (p *reporter) succeed(reason Reason, message string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.status.Reason, p.status.Message, p.status.Checkpoint = reason, message, ""
}
