package gcmonitor

import (
	"context"
	"sync"
)

// Phase is how far a monitor has come.
type Phase string

const (
	// Missing means that the API server does not serve the resource.
	Missing Phase = "Missing"
	// NotSynced means that some objects have not been listed.
	NotSynced Phase = "NotSynced"
	// Synced means that every object has been listed.
	Synced Phase = "Synced"
)

// State is a monitor's progress.
type State struct {
	Phase Phase
	// ResourceVersion is that of the first page, and empty before it.
	ResourceVersion string
	// Listed is the number of objects so far.
	Listed int
	// Cause is the last error, until there is progress again.
	Cause error
}

// Snapshot holds every object that existed at ResourceVersion and was not
// deleted while it was being listed, each at that resourceVersion or a later one.
type Snapshot struct {
	ResourceVersion string
	// Objects is sorted by key. It is shared, and must not be changed.
	Objects []Object
	// Next is set if Query.Limit ended the snapshot. Remaining is then the server's estimate of the rest, or 0.
	Next      *Position
	Remaining int64
}

// Position is a place in a list. The zero value is its start.
type Position struct{ namespace, token, after string }

// SyncError says why a monitor gave up. Its text quotes no object contents.
type SyncError struct {
	// Phase is Missing or NotSynced.
	Phase   Phase
	Message string
	Cause   error
}

func (e *SyncError) Error() string { return e.Message }

func (e *SyncError) Unwrap() error { return e.Cause }

// Monitor lists the objects of one resource.
type Monitor struct {
	query Query
	stop  context.CancelFunc

	done     chan struct{}
	snapshot Snapshot
	err      error

	mu    sync.Mutex
	state State
}

// State returns the monitor's progress.
func (m *Monitor) State() State {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.state
}

// Wait returns the snapshot. With a *SyncError, it holds the objects that could be listed.
func (m *Monitor) Wait(ctx context.Context) (Snapshot, error) {
	select {
	case <-m.done:
		return m.snapshot, m.err
	case <-ctx.Done():
		return Snapshot{}, context.Cause(ctx)
	}
}

func (m *Monitor) setState(state State) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.state = state
}
