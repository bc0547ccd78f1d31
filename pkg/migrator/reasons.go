package migrator

import (
	"errors"
	"fmt"

	"github.com/svm-controller/svm-controller/internal/safetext"
)

// Reason is one word for what a migration is doing, or for how it ended.
type Reason string

// Reasons of a migration that has not finished.
const (
	ReasonResolving                Reason = "Resolving"
	ReasonQueued                   Reason = "Queued"
	ReasonWaitingForResource       Reason = "WaitingForResource"
	ReasonWaitingForStorageVersion Reason = "WaitingForStorageVersion"
	ReasonSettling                 Reason = "Settling"
	ReasonServersDisagree          Reason = "ServersDisagree"
	ReasonListing                  Reason = "Listing"
	ReasonRewriting                Reason = "Rewriting"
	ReasonOutage                   Reason = "Outage"
	ReasonWaitingForCompaction     Reason = "WaitingForCompaction"
	ReasonConfirming               Reason = "Confirming"
)

// Reasons of a success.
const (
	ReasonMigrated     Reason = "Migrated"
	ReasonDryRunPassed Reason = "DryRunPassed"
)

// Reasons of a failure.
const (
	ReasonResourceNotFound Reason = "ResourceNotFound"
	ReasonNotMigratable    Reason = "NotMigratable"
	ReasonInvalidRequest   Reason = "InvalidRequest"
	ReasonForbidden        Reason = "Forbidden"
	ReasonMonitorNotSynced Reason = "MonitorNotSynced"
	ReasonObjectsFailed    Reason = "ObjectsFailed"
	ReasonStaleObjects     Reason = "StaleObjects"
	ReasonKeysDiffer       Reason = "KeysDiffer"
	ReasonAssuranceTooLow  Reason = "AssuranceTooLow"
	ReasonEtcdFull         Reason = "EtcdFull"
	ReasonRequestFailed    Reason = "RequestFailed"
	ReasonTrimFailed       Reason = "TrimFailed"
)

// Waiting reports whether a migration with this reason is held up by something outside itself.
func (r Reason) Waiting() bool {
	switch r {
	case ReasonQueued, ReasonWaitingForResource, ReasonWaitingForStorageVersion, ReasonSettling, ReasonServersDisagree,
		ReasonOutage, ReasonWaitingForCompaction:
		return true
	default:
		return false
	}
}

// ErrPaused is returned by Migrate after Request.Pause was closed.
var ErrPaused = errors.New("the migration was paused")

// Error is the final failure of a migration.
type Error struct {
	Reason  Reason
	Message string
}

func (e *Error) Error() string { return e.Message }

// refuse turns a closed gate into a failure. It returns nil for an open one.
func refuse(reason Reason, gate error) error {
	if gate == nil {
		return nil
	}
	return failf(reason, "%s", gate)
}

func failf(reason Reason, format string, args ...any) *Error {
	return &Error{Reason: reason, Message: safetext.Clip(fmt.Sprintf(format, args...), maxMessage)}
}
