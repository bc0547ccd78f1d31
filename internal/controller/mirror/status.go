package mirror

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/internal/migrate/svmclient"
	"github.com/svm-controller/svm-controller/internal/safetext"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

const maxMessageBytes = 32 << 10

// report is what a request's status should say.
type report struct {
	phase           svmv1.Phase
	reason, message string
	watermark       string
}

// reportOn sums a migration up. The foreign APIs can carry counts and failures only in a message.
func reportOn(migration *svmv1.StorageVersionMigration) report {
	observed := migration.Status
	reason, message := svmclient.State(observed)
	parts := []string{message}
	// The message of a success has the counts already.
	if observed.ResourceVersion != "" && observed.Phase != svmv1.PhaseSucceeded {
		c := observed.Counts
		parts = append(parts, fmt.Sprintf("Counts: total=%d rewritten=%d current=%d superseded=%d deleted=%d failed=%d mutated=%d",
			c.Total, c.Rewritten, c.Current, c.Superseded, c.Deleted, c.Failed, c.Mutated))
	}
	if observed.Assurance != "" {
		parts = append(parts, "Assurance: "+string(observed.Assurance))
	}
	parts = append(parts, "Details: kubectl describe svm "+migration.Name)
	for _, warning := range observed.Warnings {
		parts = append(parts, "Warning: "+warning)
	}
	for _, failure := range observed.Failures {
		parts = append(parts, path.Join(failure.Namespace, failure.Name)+": "+failure.Message)
	}
	for i, part := range parts {
		parts[i] = strings.TrimSuffix(part, ".")
	}
	return report{
		phase:     observed.Phase,
		reason:    cmp.Or(reason, string(observed.Phase)),
		message:   strings.TrimPrefix(strings.Join(parts, ". "), ". "),
		watermark: observed.ResourceVersion,
	}
}

// mirrored returns the status of r once it carries the report. It equals r's own status when there is no news.
func (a API) mirrored(r *request, news report, now metav1.Time) status {
	running := condition{Type: svmv1.ConditionRunning, Status: metav1.ConditionFalse, Reason: news.reason}
	message := safetext.Clip(news.message, maxMessageBytes)
	var conditions []condition
	if news.phase.Finished() {
		// The verdict comes first, because clients of the legacy API read conditions[0].
		conditions = []condition{{Type: string(news.phase), Status: metav1.ConditionTrue, Reason: news.reason, Message: message}}
	} else {
		running.Message = message
	}
	if news.phase == svmv1.PhaseRunning {
		running.Status = metav1.ConditionTrue
	}
	if !a.legacy || !news.phase.Finished() {
		conditions = append(conditions, running)
	}
	for i := range conditions {
		conditions[i] = r.stamped(conditions[i], now)
	}
	isOurs := func(c condition) bool {
		return c.Type == svmv1.ConditionRunning || c.Type == svmv1.ConditionSucceeded || c.Type == svmv1.ConditionFailed
	}
	others := slices.DeleteFunc(slices.Clone(r.Status.Conditions), isOurs)
	conditions = append(conditions, others...)

	if a.legacy {
		return status{Conditions: conditions}
	}
	// status.resourceVersion can be set only once, even if the migration starts over.
	return status{Conditions: conditions, ResourceVersion: cmp.Or(r.Status.ResourceVersion, news.watermark)}
}

// stamped dates a condition in the way of r's API version.
func (r *request) stamped(next condition, now metav1.Time) condition {
	var previous condition
	if i := slices.IndexFunc(r.Status.Conditions, func(c condition) bool { return c.Type == next.Type }); i >= 0 {
		previous = r.Status.Conditions[i]
	}
	switch {
	case previous.Status == next.Status && previous.Reason == next.Reason && previous.Message == next.Message:
		return previous
	case r.GroupVersionKind().Version == "v1alpha1":
		next.LastUpdateTime = &now
		return next
	case previous.Status == next.Status:
		next.LastTransitionTime = cmp.Or(previous.LastTransitionTime, &now)
	default:
		next.LastTransitionTime = &now
	}
	next.ObservedGeneration = r.Generation
	return next
}
