package writer

import "fmt"

// Outcome is what became of one object.
type Outcome uint8

// The outcomes. Pending stands for none yet.
const (
	Pending Outcome = iota
	Rewritten
	Current
	Superseded
	Deleted
	Failed
)

// Result is an outcome with its details.
type Result struct {
	Outcome    Outcome
	Relabelled bool
	// ResourceVersion is the one at which a Rewritten or Current object is in the new form.
	ResourceVersion string
	Notes           []Note // The failure, or else the findings.
}

// Note is a failure or a finding. Its reason is one of those below, or the API server's own.
type Note struct{ Reason, Message string }

// The reasons, which pkg/migrator publishes.
const (
	ReasonMutated         = "Mutated"
	ReasonRelabelled      = "Relabelled"
	ReasonPruned          = "Pruned"
	ReasonOldVersionInUse = "OldVersionInUse"
	ReasonTooLarge        = "TooLarge"
	ReasonNamespaceGone   = "NamespaceGone"
	ReasonWouldMutate     = "WouldMutate"
	ReasonWouldPrune      = "WouldPrune"
	ReasonBackupFailed    = "BackupFailed"
	ReasonManagedFields   = "ManagedFields"
	ReasonUnreadable      = "Unreadable"
	ReasonConflict        = "Conflict"
)

func note(reason, format string, args ...any) Note {
	return Note{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

func failed(reason, format string, args ...any) Result {
	return Result{Outcome: Failed, Notes: []Note{note(reason, format, args...)}}
}
