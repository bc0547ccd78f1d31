package rotate

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/svm-controller/svm-controller/internal/verdict"
)

// restartTime is long enough for a server to restart, and for the Lease of a dead one to go stale.
const restartTime = time.Minute

// decide returns the next step that is neither to wait nor to stop.
func (r *rotation) decide(ctx context.Context) (step, error) {
	var s step
	began := r.cluster.Clock.Now()
	err := r.cluster.await(ctx, func() (string, error) {
		f, err := r.observe(ctx)
		if err != nil || ctx.Err() != nil {
			return "", err
		}
		s = next(f)
		if s.action != wait && s.action != stop {
			return "", nil
		}
		r.stored = min(r.stored, verified) // The last check before a key is removed must be fresh.
		waited := r.cluster.Clock.Since(began)
		overdue := slices.ContainsFunc(s.findings, func(finding verdict.Finding) bool { return !r.worthWaiting(finding.Kind, waited) })
		if s.action == stop || overdue {
			return "", pass(r.goal(), s.findings...)
		}
		return describe(s.findings), nil
	})
	if err != nil {
		r.result.Obstructed = hasKind(s.findings, kindServerMissing)
		return step{}, err
	}
	if s.stage() != "" {
		r.done = r.state.position(s.stage())
	}
	return s, nil
}

// worthWaiting sets no limit once the run is underway, since a deploy takes as long as it takes.
func (r *rotation) worthWaiting(kind verdict.Kind, waited time.Duration) bool {
	switch {
	case kind == kindServerMissing && !r.sawAll:
		return r.deployed && waited < restartTime
	case r.underway:
		return true
	case r.result.Resumed, kind == kindNotReady:
		return waited < restartTime
	case kind == kindUnreachable && len(r.ForgetServers) > 0: // A server can be given up only once its Lease is stale.
		return waited < restartTime
	}
	return false
}

// goal completes "refusing to".
func (r *rotation) goal() string {
	if r.Abort {
		return "abort the rotation"
	}
	if r.result.Unfinished {
		return "go on with the rotation"
	}
	return "start a rotation"
}

func describe(findings []verdict.Finding) string {
	var texts []string
	for _, finding := range findings {
		texts = append(texts, finding.Describe(nil))
	}
	return strings.Join(texts, ". Also, ")
}
