package migrator

import (
	"path"
	"strings"
	"time"

	"github.com/svm-controller/svm-controller/internal/safetext"
)

// Status is the progress of a migration, or its result. Its size is bounded,
// and its text is one printable line without object contents.
type Status struct {
	// Reason and Message say what is happening, what is waited for, or how it ended.
	Reason  Reason
	Message string
	// Watermark is the resourceVersion after which every write is in the new form.
	// It is empty until the migration has begun its work.
	Watermark string
	Counts    Counts
	// Failures has the first 50 failed objects.
	Failures []ObjectReport
	// Findings has the first 50 objects for each Finding reason. Only a dry run has FindingRelabelled.
	Findings []ObjectReport
	// Backup is the Location of the saved originals, once there is one.
	Backup string
	// PruningUnseen means that a dry run could not see all that a write drops, so that Counts.Pruned is a lower bound.
	PruningUnseen bool
	Warnings      []string
	// Assurance is set for a success, but not for a dry run.
	Assurance        Assurance
	AssuranceMessage string
	// WriteKeyProof is set for a success that saw which key every API server writes. It is opaque.
	WriteKeyProof string
	// ServerFingerprint is opaque. It says which keys and version the API servers were on at the success.
	ServerFingerprint string
	// ExpectedGrowthBytes estimates etcd's growth until compaction, or is 0 when unknown.
	ExpectedGrowthBytes int64
	// EstimatedCompletion is zero when there is no rate to go by.
	EstimatedCompletion time.Time
	// Checkpoint is the value for Request.Checkpoint that carries on from here.
	Checkpoint string
}

// Counts has the number of objects by outcome. At the end, Done() equals Total.
type Counts struct {
	Total      int64 `json:"total"`
	Rewritten  int64 `json:"rewritten"`
	Current    int64 `json:"current"` // In a dry run: the write would be accepted.
	Superseded int64 `json:"superseded"`
	Deleted    int64 `json:"deleted"`
	Failed     int64 `json:"failed"`
	// These three count findings, which come on top of an outcome.
	Mutated    int64 `json:"mutated"`
	Relabelled int64 `json:"relabelled"`
	Pruned     int64 `json:"pruned"`
}

// Done returns the number of objects that have an outcome.
func (c Counts) Done() int64 { return c.Rewritten + c.Current + c.Superseded + c.Deleted + c.Failed }

// Outcome is what became of one object.
type Outcome string

// The outcomes, which match the fields of Counts.
const (
	OutcomeRewritten  Outcome = "rewritten"
	OutcomeCurrent    Outcome = "current"
	OutcomeSuperseded Outcome = "superseded"
	OutcomeDeleted    Outcome = "deleted"
	OutcomeFailed     Outcome = "failed"
)

// ObjectReport says something about one object.
type ObjectReport struct {
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	// Reason is one of the constants below or, for a failure, the API server's
	// own reason, such as Invalid, Forbidden or InternalError.
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// Reasons of an ObjectReport.
const (
	FindingMutated    = "Mutated"
	FindingRelabelled = "Relabelled"
	FindingPruned     = "Pruned"
	// FindingOldVersionInUse is an object that a manager still applies with a field that only its old version has.
	// It holds back the trim.
	FindingOldVersionInUse = "OldVersionInUse"

	FailureNamespaceGone = "NamespaceGone"
	FailureWouldMutate   = "WouldMutate"
	FailureWouldPrune    = "WouldPrune"
	FailureBackupFailed  = "BackupFailed"
	FailureManagedFields = "ManagedFields"
	FailureUnreadable    = "Unreadable"
	FailureTooLarge      = "TooLarge"
	FailureStale         = "Stale"
	FailureConflict      = "Conflict"
)

func newReport(key, reason, message string) ObjectReport {
	namespace, name := path.Split(safetext.Line(key))
	return ObjectReport{
		Namespace: strings.TrimSuffix(namespace, "/"),
		Name:      name,
		Reason:    safetext.Clip(reason, maxReason),
		Message:   safetext.Clip(message, maxReportMessage),
	}
}

func (r ObjectReport) key() string { return strings.TrimPrefix(r.Namespace+"/"+r.Name, "/") }

// Assurance says how much proof there is for a success.
type Assurance string

const (
	// Verified means that every live API server writes the target, and that a count found nothing stale.
	Verified Assurance = "Verified"
	// Agreed means that every live API server was seen on the same target before and after.
	Agreed Assurance = "Agreed"
	// Assumed means that every object was written, but the servers could not be checked.
	Assumed Assurance = "Assumed"
)

const (
	maxReports       = 50
	maxReason        = 64
	maxReportMessage = 1024
	maxMessage       = 4096
)
