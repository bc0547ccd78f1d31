package command

import (
	"github.com/svm-controller/svm-controller/internal/assurance"
)

// ExitForSafety gives success to Safe alone.
func ExitForSafety(verdict assurance.Safety) Exit {
	switch verdict {
	case assurance.Safe:
		return Exit{Code: ExitOK}
	case assurance.Unsafe:
		return Exit{Code: ExitFailed}
	default:
		return Exit{Code: ExitUnknown}
	}
}
