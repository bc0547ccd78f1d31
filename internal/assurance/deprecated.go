package assurance

import "github.com/svm-controller/svm-controller/internal/verdict"

// Deprecated: use package verdict, ResourceReport and ValueFinding.
type (
	Safety      = verdict.Verdict
	Readability = verdict.Verdict
	Finding     = ResourceReport
	Problem     = ValueFinding
)

// Deprecated: use package verdict.
const (
	Safe                         = verdict.Fine
	Unknown                      = verdict.Unknown
	Unsafe                       = verdict.Unsafe
	AllReadable                  = verdict.Fine
	NotAllTried                  = verdict.Unknown
	Unreadable                   = verdict.Unsafe
	NotDecrypted verdict.Verdict = "NotDecrypted"
)
