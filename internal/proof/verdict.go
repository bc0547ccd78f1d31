package proof

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/svm-controller/svm-controller/internal/apiservers"
)

// The levels of assurance.
const (
	verified = "Verified"
	agreed   = "Agreed"
	assumed  = "Assumed"
)

// Verdict is what can be said after the last write.
type Verdict struct {
	// Redo says why the work must start over: the target moved, or the servers disagree.
	Redo string
	// Stale counts the objects that are certainly not on the target. StaleObjects names those that could be singled out.
	Stale        int
	StaleObjects []string
	// Assurance is Verified, Agreed or Assumed. Reason says what it rests on, and what was missing.
	Assurance string
	Reason    string
	Encrypted bool
}

func (f *facts) verdict(before mark, now Target, e evidence) Verdict {
	v := Verdict{Stale: e.Stale, StaleObjects: e.StaleObjects, Encrypted: now.Encrypted}
	for form := range e.Forms {
		v.Encrypted = v.Encrypted || form.Key != apiservers.Plaintext()
	}
	uncounted := f.uncounted(e)
	switch doubt := f.serverDoubt(before, now, e); {
	case e.Stale > 0:
		v.Assurance, v.Reason = assumed, fmt.Sprintf("%d of %d objects are not stored as expected, counted %s", e.Stale, e.Objects, e.source)
	case doubt != "":
		v.Assurance, v.Reason = assumed, "the API servers could not be checked: "+doubt
	case uncounted != "":
		v.Assurance, v.Reason = agreed, fmt.Sprintf("%s on one target before and after; %s", f.everyServer("was", "were"), uncounted)
	default:
		v.Assurance = verified
		v.Reason = fmt.Sprintf("%s %s, and nothing is stale, counted %s", f.everyServer("writes", "write"), cmp.Or(e.key.String(), "the target"), e.source)
		if e.VersionUnseen > 0 {
			v.Reason += "; the count shows keys, not storage versions"
		}
		if e.missing != "" {
			v.Reason += "; " + e.missing
		}
	}
	return v
}

// serverDoubt says why not every live server is known to write the target.
func (f *facts) serverDoubt(before mark, now Target, e evidence) string {
	keyKnown := now.writeKey != apiservers.Key{}
	hashShown := f.Expect.hash() != "" && !slices.ContainsFunc(f.survey.Servers, func(s apiservers.Server) bool { return s.ConfigHash != f.Expect.hash() })
	switch {
	case f.survey.Gap != "":
		return f.survey.Gap
	case !keyKnown && (!f.survey.SameKeys() || f.Expect.hasKey() && !hashShown):
		return f.whyKeyUnknown()
	case !f.Expect.hasKey() && f.Expect.hash() != "" && !hashShown:
		return "they show no hash of their encryption configuration, as before Kubernetes 1.34"
	case f.Expect.hasKey() && f.survey.Encryption().Pooled && !e.complete():
		return "their counters add all resources together, and " + f.uncounted(e)
	case !before.Agreed && f.uncounted(e) != "":
		return "not all of them were seen when the migration began"
	}
	return ""
}

// uncounted says why the census does not show that nothing is stale.
func (f *facts) uncounted(e evidence) string {
	switch {
	case e.source == "":
		return e.missing
	case e.Undecided > 0:
		return fmt.Sprintf("the count left %d objects undecided: %s", e.Undecided, e.Doubt)
	case e.key == apiservers.Key{} && e.Objects > 0:
		return "the write key is not known"
	case e.VersionUnseen > 0 && f.Expect == Expectation{}:
		return fmt.Sprintf("the stored version of %d objects could not be seen", e.VersionUnseen)
	}
	return ""
}

func (f *facts) everyServer(singular, plural string) string {
	if n := len(f.survey.Servers); n > 1 {
		return fmt.Sprintf("all %d API servers %s", n, plural)
	}
	return "the one API server " + singular
}
