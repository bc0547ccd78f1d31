package migrator

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/svm-controller/svm-controller/internal/apierror"
	"github.com/svm-controller/svm-controller/internal/safetext"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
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

	FailureNamespaceGone = "NamespaceGone"
	FailureWouldMutate   = "WouldMutate"
	FailureManagedFields = "ManagedFields"
	FailureUnreadable    = "Unreadable"
	FailureStale         = "Stale"
)

func newReport(key, reason, message string) ObjectReport {
	namespace, name := path.Split(safetext.Line(key))
	return ObjectReport{
		Namespace: strings.TrimSuffix(namespace, "/"), Name: name,
		Reason: safetext.Clip(reason, maxReason), Message: safetext.Clip(message, maxReportMessage),
	}
}

func (r ObjectReport) key() string { return strings.TrimPrefix(r.Namespace+"/"+r.Name, "/") }

func report(object gcmonitor.Object, reason, format string, args ...any) ObjectReport {
	return newReport(object.Key(), reason, fmt.Sprintf(format, args...))
}

func failed(object gcmonitor.Object, reason, format string, args ...any) result {
	return result{outcome: OutcomeFailed, reports: []ObjectReport{report(object, reason, format, args...)}}
}

// failure explains an error that retrying did not cure.
func failure(object gcmonitor.Object, err error) result {
	namespace := object.NamespacedName().Namespace
	switch class := apierror.Classify(err); {
	case apierror.IsGone(err, "namespaces", namespace):
		return failed(object, FailureNamespaceGone, "the object is still stored, but its namespace is gone. "+
			"Recreating namespace %s allows the rewrite; deleting it again deletes the object", namespace)
	case errors.Is(err, errOwnersErased):
		return failed(object, FailureManagedFields, "%s", apierror.Message(err))
	case class == apierror.Unreadable:
		return failed(object, FailureUnreadable, "the API server cannot read the stored object: %s", apierror.Message(err))
	default:
		return failed(object, apierror.Reason(err), "%s", apierror.Message(err))
	}
}

// keepFirst returns a copy of reports with one more, sorted by key and holding only the first few of its kind.
func keepFirst(reports []ObjectReport, report ObjectReport, sameKind func(ObjectReport) bool) []ObjectReport {
	ofKind, last := 0, -1
	for i, other := range reports {
		if sameKind(other) {
			ofKind, last = ofKind+1, i
		}
	}
	if ofKind >= maxReports && reports[last].key() < report.key() {
		return reports
	}
	reports = slices.Clone(reports)
	if ofKind >= maxReports {
		reports = slices.Delete(reports, last, last+1)
	}
	at, _ := slices.BinarySearchFunc(reports, report.key(), func(r ObjectReport, key string) int { return cmp.Compare(r.key(), key) })
	return slices.Insert(reports, at, report)
}
