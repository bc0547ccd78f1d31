package command

import (
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// ExitForSafety gives success to Fine alone.
func ExitForSafety(found verdict.Verdict) Exit {
	switch found {
	case verdict.Fine:
		return Exit{Code: ExitOK}
	case verdict.Unsafe:
		return Exit{Code: ExitFailed}
	default:
		return Exit{Code: ExitUnknown}
	}
}

// The words that verify and check print for a verdict about keys or versions.
const (
	Safe          = "Safe"
	NotSafe       = "NotSafe"
	SafetyUnknown = "Unknown"
)

// SafetyWord returns the word for a verdict.
func SafetyWord(found verdict.Verdict) string {
	switch found {
	case verdict.Fine:
		return Safe
	case verdict.Unsafe:
		return NotSafe
	default:
		return SafetyUnknown
	}
}
