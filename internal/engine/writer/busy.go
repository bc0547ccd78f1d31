package writer

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/svm-controller/svm-controller/internal/safetext"
)

// busyError says that each try of an attempt lost to another client's write.
//
// Only an object that needs a relabel can be busy: for any other, that client's write does the work. The relabel keeps
// its resourceVersion precondition all the same, since what was foreseen holds only for the state that was read.
type busyError struct {
	key string
	// manager is the one that wrote last, if managedFields show that.
	manager string
}

func newBusyError(seen observed) busyError {
	busy := busyError{key: seen.Key()}
	var latest time.Time
	for _, entry := range seen.meta.ManagedFields {
		if entry.Time != nil && !entry.Time.Time.Before(latest) {
			latest, busy.manager = entry.Time.Time, entry.Manager
		}
	}
	return busy
}

func (e busyError) client() string {
	if e.manager == "" {
		return "another client"
	}
	return "the field manager " + safetext.Line(e.manager)
}

func (e busyError) Error() string { return fmt.Sprintf("%s keeps changing %s", e.client(), e.key) }

func (e busyError) failure() Result {
	return failed(ReasonConflict, "%s changed it before each try to move its managedFields to the storage version. "+
		"Pause that client for a moment, or migrate from nearer the API server", e.client())
}

// busyObjects is what the objects of one pass show about clients that keep writing.
type busyObjects struct {
	// awaited is one that is being waited for.
	awaited atomic.Pointer[busyError]
	// waitedInVain means that one has used up the timeout, so that the next does not wait again.
	waitedInVain atomic.Bool
}

// waitsForPause reports whether a busy object gets another attempt. Its conflicts say nothing about
// the server, so they neither slow the other objects nor use up the patience for the server's errors.
func (r *Retrier) waitsForPause(task *Task, busy busyError, history *attempts) bool {
	r.Breaker.Answered()
	now := r.Writer.Clock.Now()
	history.since = time.Time{}
	if history.busySince.IsZero() {
		history.busySince = now
	}
	if now.Sub(history.busySince) >= r.Timeout {
		r.busy.waitedInVain.Store(true)
	}
	if r.busy.waitedInVain.Load() || task.canWait() {
		return false
	}
	history.busy = &busy
	r.busy.awaited.Store(history.busy)
	return true
}

// BusyObject names an object whose write waits for another client to pause. It is nil if there is none.
func (r *Retrier) BusyObject() error {
	if busy := r.busy.awaited.Load(); busy != nil {
		return *busy
	}
	return nil
}
