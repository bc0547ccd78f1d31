package v1

// Condition types. The last three are for kstatus, and so for Flux and Helm.
const (
	ConditionRunning     = "Running"
	ConditionSucceeded   = "Succeeded"
	ConditionFailed      = "Failed"
	ConditionReady       = "Ready"
	ConditionReconciling = "Reconciling"
	ConditionStalled     = "Stalled"
)

// Reasons of a migration that has not finished.
const (
	ReasonResolving                = "Resolving"
	ReasonQueued                   = "Queued"
	ReasonSuspended                = "Suspended"
	ReasonWaitingForResource       = "WaitingForResource"
	ReasonWaitingForStorageVersion = "WaitingForStorageVersion"
	ReasonSettling                 = "Settling"
	ReasonServersDisagree          = "ServersDisagree"
	ReasonListing                  = "Listing"
	ReasonRewriting                = "Rewriting"
	ReasonOutage                   = "Outage"
	ReasonWaitingForCompaction     = "WaitingForCompaction"
	ReasonConfirming               = "Confirming"
)

// Reasons of a migration that has succeeded.
const (
	ReasonMigrated     = "Migrated"
	ReasonDryRunPassed = "DryRunPassed"
)

// Reasons of a migration that has failed.
const (
	ReasonResourceNotFound = "ResourceNotFound"
	ReasonNotMigratable    = "NotMigratable"
	ReasonInvalidRequest   = "InvalidRequest"
	ReasonForbidden        = "Forbidden"
	ReasonMonitorNotSynced = "MonitorNotSynced"
	ReasonObjectsFailed    = "ObjectsFailed"
	ReasonStaleObjects     = "StaleObjects"
	ReasonKeysDiffer       = "KeysDiffer"
	ReasonAssuranceTooLow  = "AssuranceTooLow"
	ReasonEtcdFull         = "EtcdFull"
	ReasonRequestFailed    = "RequestFailed"
	ReasonTrimFailed       = "TrimFailed"
	ReasonDeadlineExceeded = "DeadlineExceeded"
)
