package writer

import (
	"errors"
	"fmt"

	"github.com/svm-controller/svm-controller/internal/apierror"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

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
	Notes      []Note // The failure, or else the findings.
}

// Note is a failure or a finding. Its reason is one of those below, or the API server's own.
type Note struct{ Reason, Message string }

// The reasons, which pkg/migrator publishes.
const (
	ReasonMutated       = "Mutated"
	ReasonRelabelled    = "Relabelled"
	ReasonPruned        = "Pruned"
	ReasonNamespaceGone = "NamespaceGone"
	ReasonWouldMutate   = "WouldMutate"
	ReasonManagedFields = "ManagedFields"
	ReasonUnreadable    = "Unreadable"
)

func note(reason, format string, args ...any) Note { return Note{reason, fmt.Sprintf(format, args...)} }

func failed(reason, format string, args ...any) Result {
	return Result{Outcome: Failed, Notes: []Note{note(reason, format, args...)}}
}

// failure explains an error that retrying did not cure.
func failure(object gcmonitor.Object, err error) Result {
	namespace := object.NamespacedName().Namespace
	switch {
	case apierror.IsGone(err, "namespaces", namespace):
		return failed(ReasonNamespaceGone, "the object is still stored, but its namespace is gone. "+
			"Recreating namespace %s allows the rewrite; deleting it again deletes the object", namespace)
	case errors.Is(err, errOwnersErased):
		return failed(ReasonManagedFields, "%s", apierror.Message(err))
	case apierror.Classify(err) == apierror.Unreadable:
		return failed(ReasonUnreadable, "the API server cannot read the stored object: %s", apierror.Message(err))
	default:
		return failed(apierror.Reason(err), "%s", apierror.Message(err))
	}
}
