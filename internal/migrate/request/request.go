// Package request translates between the svm.dev API and the engine, for the controller and the plugin alike.
package request

import (
	"cmp"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

// FromSpec returns the engine's request for a spec. The caller adds the
// checkpoint, the backup and the hooks, and sees to suspend, retryOf, the deadline and the TTL.
func FromSpec(spec svmv1.StorageVersionMigrationSpec) migrator.Request {
	request := migrator.Request{
		Resource:       spec.Resource.GroupResource().WithVersion(spec.Resource.Version),
		StorageVersion: spec.StorageVersion,
		Namespaces:     spec.Namespaces,
		DryRun:         spec.DryRun,
		ManagedFields:  migrator.ManagedFieldsPolicy(spec.ManagedFields),
		Mutation:       migrator.MutationPolicy(spec.Mutation),
		Pruning:        migrator.PruningPolicy(spec.Pruning),
		Subresource:    spec.Subresource,
		MinAssurance:   migrator.Assurance(spec.MinAssurance),
		Pace:           migrator.Pace(spec.Pace),
		MaxQPS:         func() float64 { return float64(spec.MaxQPS) },
	}
	if spec.Encryption != nil {
		request.Encryption = migrator.Encryption(*spec.Encryption)
	}
	return request
}

// CopyStatus puts the engine's findings into an API status. The phase, the
// conditions and the start and completion times are left to the caller.
func CopyStatus(to *svmv1.StorageVersionMigrationStatus, from migrator.Status) {
	to.ResourceVersion = from.Watermark
	to.Counts = svmv1.Counts(from.Counts)
	to.Progress = fmt.Sprintf("%d/%d", from.Counts.Done(), from.Counts.Total)
	to.Failures = reports(from.Failures)
	to.Findings = reports(from.Findings)
	to.Backup = cmp.Or(from.Backup, to.Backup)
	to.PruningUnseen = from.PruningUnseen
	to.Warnings = from.Warnings
	to.Assurance = svmv1.Assurance(from.Assurance)
	to.AssuranceMessage = from.AssuranceMessage
	to.WriteKeyProof = from.WriteKeyProof
	to.ServerFingerprint = from.ServerFingerprint
	to.ExpectedGrowthBytes = from.ExpectedGrowthBytes
	to.Checkpoint = from.Checkpoint
	to.EstimatedCompletionTime = nil
	if !from.EstimatedCompletion.IsZero() {
		to.EstimatedCompletionTime = new(metav1.NewTime(from.EstimatedCompletion).Rfc3339Copy())
	}
}

func reports(from []migrator.ObjectReport) []svmv1.ObjectReport {
	var to []svmv1.ObjectReport
	for _, report := range from {
		to = append(to, svmv1.ObjectReport(report))
	}
	return to
}
