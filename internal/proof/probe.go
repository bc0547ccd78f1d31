package proof

import (
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/retry"

	"github.com/svm-controller/svm-controller/internal/apierror"
	"github.com/svm-controller/svm-controller/internal/apiservers"
)

// A round that other clients' traffic leaves in doubt is repeated with four times the touches.
const (
	firstTouches = 4
	mostTouches  = 64
)

// probe finds each server's write key. No metric names it, but a no-op write shows it either
// way: a stale object is written under that key, and a current one is only read under it.
func (p *Prover) probe(ctx context.Context, f *facts) error {
	switch {
	case f.survey.Blind:
		f.unprobed = f.survey.Gap
		return nil
	case !f.survey.Encryption().Configured && !f.Expect.hasKey():
		f.writeKeys = slices.Repeat([][]apiservers.Key{{apiservers.Plaintext()}}, len(f.survey.Servers))
		return nil
	case f.Touch == nil:
		f.unprobed = "a dry run cannot show which key is written"
		return nil
	}
	// Traffic since the survey can only cost a round, but pooled counters have none to spare.
	if f.survey.Encryption().Pooled {
		fresh, err := p.resurvey(ctx, f.survey)
		if err != nil {
			return err
		}
		f.survey = fresh
	}
	var previous [][]apiservers.Key
	for touches := firstTouches; touches <= mostTouches; touches *= 4 {
		keys, err := p.probeRound(ctx, f, touches)
		if err != nil || keys == nil {
			return err
		}
		// Pooled counters can show another resource's key, but hardly twice at different strengths.
		distinct := len(slices.Concat(keys...)) == len(keys)
		repeated := slices.EqualFunc(keys, previous, slices.Equal)
		plain := !slices.ContainsFunc(slices.Concat(keys...), func(key apiservers.Key) bool { return key != apiservers.Plaintext() })
		if previous = keys; distinct && (repeated || plain || !f.survey.Encryption().Pooled) {
			break
		}
	}
	f.writeKeys = previous
	return nil
}

// probeRound returns nil, with the reason in f, if no object can be touched.
func (p *Prover) probeRound(ctx context.Context, f *facts, touches int) ([][]apiservers.Key, error) {
	before := f.survey
	wrote := make([]bool, len(before.Servers))
	for i, server := range before.Servers {
		for n := 0; n < touches && !wrote[i]; n++ {
			err := retry.OnError(retry.DefaultBackoff, apierrors.IsInternalError, func() (err error) {
				wrote[i], err = f.Touch(ctx, server.HTTP)
				return err
			})
			if err != nil {
				return nil, f.explainUntouchable(err)
			}
		}
	}
	var err error
	if f.survey, err = p.resurvey(ctx, before); err != nil {
		return nil, err
	}
	keys := make([][]apiservers.Key, len(wrote))
	for i, server := range f.survey.Servers {
		earlier := before.Servers[i].Signals
		if server.Epoch() != earlier.Epoch() {
			return nil, errors.New("an API server changed its keys while they were being checked")
		}
		if wrote[i] {
			keys[i] = server.Usage(apiservers.Writes, f.Resource, earlier).Keys(1)
		} else {
			keys[i] = server.Usage(apiservers.Reads, f.Resource, earlier).Keys(touches)
		}
		if len(keys[i]) == 0 {
			keys[i] = []apiservers.Key{apiservers.Plaintext()} // What the configuration does not cover has no counters.
		}
	}
	return keys, nil
}

// explainUntouchable returns an error only for an outage. An object that is refused must not hold up the others.
func (f *facts) explainUntouchable(cause error) error {
	switch {
	case errors.Is(cause, ErrNoObjects):
		f.unprobed = "there is no object whose write would show the key"
	case isOutage(cause):
		return cause
	default:
		f.unprobed = "the write that shows the key failed: " + apierror.Message(cause)
	}
	return nil
}

func isOutage(err error) bool {
	class := apierror.Classify(err)
	return class == apierror.Unreachable || class == apierror.Throttled
}

// resurvey returns a new survey of the same processes, in the same order.
func (p *Prover) resurvey(ctx context.Context, before *apiservers.Survey) (*apiservers.Survey, error) {
	after, err := p.fleet.Survey(ctx, p.clock.Now())
	if err != nil {
		return nil, err
	}
	same := slices.EqualFunc(before.Servers, after.Servers, func(a, b apiservers.Server) bool { return a.Conn == b.Conn && a.Started == b.Started })
	if !same || after.Blind {
		return nil, apiservers.ErrServersChanged
	}
	return after, nil
}
