package writer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/svm-controller/svm-controller/internal/engine/backup"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// The harms that one write can do. Those that a user can allow go into Writer.Gate.
const (
	// KindValueLost is a value that storing the object drops or replaces.
	KindValueLost verdict.Kind = "ValueLost"
	// KindMutated is a change by admission outside metadata, and KindMetadataMutated one within it.
	KindMutated         verdict.Kind = "Mutated"
	KindMetadataMutated verdict.Kind = "MetadataMutated"
	// KindValueUnseen is a loss that can be neither ruled out nor saved.
	KindValueUnseen verdict.Kind = "ValueUnseen"
	// KindOwnerLost is a field that would lose its manager.
	KindOwnerLost verdict.Kind = "OwnerLost"
	// KindTooLarge is an object that would outgrow etcd's limit.
	KindTooLarge verdict.Kind = "TooLarge"
)

// refuse returns the failure of an object whose findings close the gate.
func (w *Writer) refuse(findings ...verdict.Finding) (_ Result, refused bool) {
	refusal, refused := errors.AsType[*verdict.Refusal](w.Gate.Pass("write it", findings...))
	if !refused {
		return Result{}, false
	}
	return failed(failureReason(refusal.Findings[0].Kind), "%s", refusal), true
}

func failureReason(kind verdict.Kind) string {
	switch kind {
	case KindValueLost, KindValueUnseen:
		return ReasonWouldPrune
	case KindMutated, KindMetadataMutated:
		return ReasonWouldMutate
	case KindTooLarge:
		return ReasonTooLarge
	default:
		return ReasonManagedFields
	}
}

func (w *Writer) allows(kind verdict.Kind) bool { return slices.Contains(w.Gate.Allowed, kind) }

// backupError is a failure to save an original, which keeps the object from being written.
type backupError struct{ error }

func (e backupError) Unwrap() error { return e.error }

// save keeps an object's originals, once for each resourceVersion.
func (w *Writer) save(ctx context.Context, task *Task, resourceVersion string, originals []backup.Original) error {
	for _, original := range originals {
		id := original.Resource.Version + " " + resourceVersion
		if w.DryRun || slices.Contains(task.saved, id) {
			continue
		}
		location, err := w.Save(ctx, original)
		if err != nil {
			return backupError{error: err}
		}
		task.saved = append(task.saved, id)
		task.savedIn = location
	}
	return nil
}

// noteSaved is a finding about an object that may have been saved.
func (t *Task) noteSaved(reason, message string) Note {
	if t.savedIn != "" {
		message += "; the original is saved in " + t.savedIn
	}
	return Note{Reason: reason, Message: message}
}

// HaltError says that a write did harm that nothing had foreseen, so that no more objects are written.
type HaltError struct {
	Key string
	Note
}

func (e *HaltError) Error() string { return fmt.Sprintf("stopped writing at %s: %s", e.Key, e.Message) }

// Halt stops all the writers of one migration for good. The zero value lets them write.
type Halt struct{ cause atomic.Pointer[HaltError] }

func (w *Writer) halt(key string, why Note) {
	w.Halt.cause.CompareAndSwap(nil, &HaltError{Key: key, Note: why})
}

// Halted returns a *HaltError once there is one.
func (w *Writer) Halted() error {
	if cause := w.Halt.cause.Load(); cause != nil {
		return cause
	}
	return nil
}
