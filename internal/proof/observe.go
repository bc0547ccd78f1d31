package proof

import (
	"context"
	"errors"
	"time"

	"github.com/svm-controller/svm-controller/internal/apiservers"
	"github.com/svm-controller/svm-controller/internal/catalog"
	"github.com/svm-controller/svm-controller/internal/pacing"
)

// maxSurveyAge limits how old a survey can be, whatever the caller would accept.
const maxSurveyAge = 10 * time.Second

// Target is what the API servers write for a resource.
type Target struct {
	// Waiting says why the target is not settled, such as "1 of 2 API servers writes k2".
	Waiting string
	// Mark stands for the target in a checkpoint. It holds no key material.
	Mark string
	// Encrypted means that the resource is known to be stored encrypted.
	Encrypted bool
	// ObjectBytes estimates the mean stored size. It is 0 if unknown.
	ObjectBytes int64

	// These are zero when not known.
	writeKey    apiservers.Key
	versionHash string
}

// Observe surveys the servers, using no survey begun before notBefore. Concurrent callers share surveys.
// An error is an outage, and worth retrying. Missing permissions are not an error.
func (p *Prover) Observe(ctx context.Context, s Subject, notBefore time.Time) (Target, error) {
	f, err := p.gatherAll(ctx, s, notBefore, 0)
	if err == nil && p.needsWriteKey(f) {
		err = p.probe(ctx, f)
	}
	if err != nil {
		return Target{}, err
	}
	return f.target(), nil
}

// Pooled reports whether some server's counters add all resources together.
func (p *Prover) Pooled(ctx context.Context, notBefore time.Time) (bool, error) {
	survey, err := p.survey(ctx, notBefore)
	return err == nil && survey.Encryption().Pooled, err
}

// needsWriteKey keeps the probe, which writes, to the cases that nothing else can decide.
func (p *Prover) needsWriteKey(f *facts) bool {
	return f.Expect != Expectation{} || !f.survey.SameKeys() || p.etcd != nil
}

// gatherAll gives a restarting server time to come back, if it is needed: for the proof that
// the user asked for, or because so many servers were there when the work began.
func (p *Prover) gatherAll(ctx context.Context, s Subject, notBefore time.Time, servers int) (*facts, error) {
	for {
		f, err := p.gather(ctx, s, notBefore)
		if err != nil || !f.survey.Restarting || s.Expect == (Expectation{}) && len(f.survey.Servers) >= servers {
			return f, err
		}
		notBefore = p.clock.Now()
		if err := pacing.Sleep(ctx, p.clock, time.Second); err != nil {
			return nil, err
		}
	}
}

func (p *Prover) gather(ctx context.Context, s Subject, notBefore time.Time) (*facts, error) {
	f, err := p.gatherOnce(ctx, s, notBefore)
	if err != nil && ctx.Err() == nil {
		return p.gatherOnce(ctx, s, p.clock.Now()) // A shared survey's connection may have closed since.
	}
	return f, err
}

func (p *Prover) gatherOnce(ctx context.Context, s Subject, notBefore time.Time) (*facts, error) {
	survey, err := p.survey(ctx, notBefore)
	if err != nil {
		return nil, err
	}
	f := &facts{Subject: s, survey: survey}
	for _, server := range survey.Servers {
		resource, err := server.Catalog.Lookup(ctx, s.Resource.GVR)
		if _, missing := errors.AsType[*catalog.NotFoundError](err); missing {
			resource.StorageVersionHash = notServed
		} else if err != nil {
			return nil, err
		}
		f.versions = append(f.versions, resource.StorageVersionHash)
	}
	return f, nil
}

// survey returns one that began at notBefore or later, and in any case lately.
func (p *Prover) survey(ctx context.Context, notBefore time.Time) (*apiservers.Survey, error) {
	if oldest := p.clock.Now().Add(-maxSurveyAge); notBefore.Before(oldest) {
		notBefore = oldest
	}
	return p.fleet.Survey(ctx, notBefore)
}
