package proof

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/svm-controller/svm-controller/internal/apiservers"
	"github.com/svm-controller/svm-controller/internal/census"
)

// evidence is the outcome of a census, or of the attempt.
type evidence struct {
	census.Count
	// source is empty when nothing was counted, and missing then says why.
	source  string
	missing string
	// key is what the objects were held against. It is zero if that is not known.
	key apiservers.Key
}

// complete reports whether every object was held against a key.
func (e evidence) complete() bool {
	return e.source != "" && e.Undecided == 0 && e.key != apiservers.Key{}
}

// Confirm runs after the last write. It surveys the servers again, compares them with
// the mark, and counts what is stored where there is an expectation or etcd.
func (p *Prover) Confirm(ctx context.Context, s Subject, mark string, notBefore time.Time) (Verdict, error) {
	before, _ := parseMark(mark)
	f, err := p.gatherAll(ctx, s, notBefore, len(before.Epochs))
	if err != nil {
		return Verdict{}, err
	}
	if len(before.Epochs) > 0 && f.survey.Blind {
		return Verdict{Redo: "the API servers can no longer be checked, so a change of keys would go unseen"}, nil
	}
	// A restart wipes the counters that would show a change of keys, so the objects have to tell.
	restarted := f.survey.Encryption().Configured && before.processesChanged(newMark(f.survey, Target{}))
	if restarted || p.needsWriteKey(f) {
		if err := p.probe(ctx, f); err != nil {
			return Verdict{}, err
		}
	}
	now := f.target()
	if redo := cmp.Or(p.Moved(mark, now), now.Waiting); redo != "" {
		return Verdict{Redo: redo}, nil
	}
	e := evidence{missing: "what is stored is counted only for an expected key, or with access to etcd"}
	if needed := restarted || s.Expect != (Expectation{}); s.Touch != nil && (needed || p.etcd != nil) {
		if e, err = p.count(ctx, f, now, needed); err != nil {
			return Verdict{}, err
		}
	}
	if restarted && (e.Stale > 0 || !e.complete()) {
		return Verdict{Redo: "an API server restarted, and not every object could be shown to be under the key that it writes now"}, nil
	}
	v := f.verdict(before, now, e)
	if !v.Encrypted && e.source == "" && f.survey.Encryption().Pooled && !f.survey.Blind {
		v.Encrypted = census.Encrypted(ctx, f.survey, s.query(e.key, ""))
	}
	return v, nil
}

// count prefers etcd, and with viaAPI falls back to the API.
func (p *Prover) count(ctx context.Context, f *facts, now Target, viaAPI bool) (e evidence, err error) {
	e.key = cmp.Or(now.writeKey, withCurrentID(f.Expect.key(), f.survey))
	if now.writeKey.Provider == "" && f.Expect.Provider != "" {
		e.key.Provider = f.Expect.Provider
	}
	query := f.query(e.key, now.versionHash)
	if p.etcd != nil {
		if e.Count, _, err = p.etcd.Count(ctx, f.survey.Servers[0].Metadata, query); err == nil {
			e.source = "in etcd"
			return e, nil
		}
		e.Count, e.missing = census.Count{}, fmt.Sprintf("etcd could not be used: %v", err)
		if !viaAPI {
			return e, ctx.Err()
		}
	}
	if e.key == (apiservers.Key{}) {
		e.missing = f.whyKeyUnknown()
		return e, nil
	}
	switch e.Count, err = census.ThroughAPI(ctx, f.survey, query); {
	case err == nil || e.Stale > 0:
		e.source = "through the API servers' read counters"
	case !f.survey.Blind && !errors.Is(err, census.ErrTraffic) && (isOutage(err) || apierrors.IsInternalError(err)):
		return e, err
	default:
		e.missing = fmt.Sprintf("what is stored could not be counted: %v", err)
	}
	return e, ctx.Err()
}

// withCurrentID narrows a KMS provider down to its current key ID, since its older IDs have the same name.
func withCurrentID(key apiservers.Key, survey *apiservers.Survey) apiservers.Key {
	if id, ok := survey.Servers[0].KeyIDs()[key.Name]; ok && key.IDHash == "" && cmp.Or(key.Provider, apiservers.KMS) == apiservers.KMS {
		key.Provider, key.IDHash = apiservers.KMS, id
	}
	return key
}
