// Package verdict is how every operation says what it found, and holds the one
// gate that stands before each step that cannot be undone. It does no I/O.
package verdict

import "slices"

// Verdict says whether something may go ahead. A value that is not one of the
// constants, the zero value included, counts as Unknown.
type Verdict string

// The verdicts, from best to worst.
const (
	// Fine means that evidence shows no harm.
	Fine Verdict = "Fine"
	// Unknown means that something could not be seen.
	Unknown Verdict = "Unknown"
	// Unsafe means that going ahead would do harm.
	Unsafe Verdict = "Unsafe"
	// Blocked means that another step must come first.
	Blocked Verdict = "Blocked"
	// Incompatible means that the API server would refuse, and that no migration can help.
	Incompatible Verdict = "Incompatible"
)

var bestToWorst = []Verdict{Fine, Unknown, Unsafe, Blocked, Incompatible}

func (v Verdict) severity() int {
	if !slices.Contains(bestToWorst, v) {
		return Unknown.severity()
	}
	return slices.Index(bestToWorst, v)
}

// Worse returns the more severe of two verdicts.
func Worse(a, b Verdict) Verdict {
	return bestToWorst[max(a.severity(), b.severity())]
}

// WorseFirst compares verdicts for sorting.
func WorseFirst(a, b Verdict) int { return b.severity() - a.severity() }
