package printer

import (
	"strings"

	"github.com/svm-controller/svm-controller/internal/migrate/selection"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

// objectAdvice is empty where the failure's own message has the remedy.
func objectAdvice(p *Page, reason string) string {
	switch reason {
	case migrator.FailureManagedFields, migrator.FailureWouldPrune, migrator.FailureWouldMutate,
		migrator.FailureNamespaceGone, migrator.FailureTooLarge, migrator.FailureConflict:
		return ""
	case "Invalid", "Forbidden", "BadRequest":
		return "correct the objects, or exempt them from the rule, policy or webhook, then migrate again."
	case "InternalError":
		return "repair the webhook, or make the objects fit their schema, then migrate again."
	case migrator.FailureBackupFailed:
		return "give a --backup-dir that can be written, or allow the creation of Secrets in the --backup-namespace, then migrate again."
	case migrator.FailureUnreadable:
		return "put back the key or the version that they were stored with, then migrate again. To find out which, run " + p.InspectCommand()
	case migrator.FailureStale:
		return "keep the old key and version. Find the API server that still writes them, " +
			"or restart the servers if etcd was restored under them. Then migrate again."
	}
	return "remove the cause, then migrate again."
}

func migrationAdvice(p *Page, reason string) string {
	return map[string]string{
		svmv1.ReasonResourceNotFound:    "look the name up with " + p.CommandLine("kubectl", "api-resources") + ", or pass --ignore-not-found.",
		svmv1.ReasonNotMigratable:       "remove the cause, or leave this resource out.",
		svmv1.ReasonForbidden:           "have what is missing granted, or use another identity.",
		svmv1.ReasonMonitorNotSynced:    "repair what keeps the objects from being listed, then migrate again. If a value cannot be read, run " + p.InspectCommand(),
		svmv1.ReasonEtcdFull:            "compact and defragment etcd, disarm its alarm, then migrate again with --etcd-quota-bytes.",
		svmv1.ReasonTrimFailed:          "keep the old version in the CRD. Remove the cause, then migrate again.",
		svmv1.ReasonDeadlineExceeded:    "remove the cause if it was waiting, or allow more time with --active-deadline-seconds.",
		selection.ReasonDiscoveryFailed: "find the API service that is down with " + p.CommandLine("kubectl", "get", "apiservices") + ".",
	}[reason]
}

// InspectCommand returns the command that says which key or version each stored value needs.
func (p *Page) InspectCommand() string {
	args := []string{"inspect", "--encryption-config", "FILE"}
	if !strings.Contains(p.CommandLine(args...), "--etcd-servers") {
		args = append(args, "--etcd-servers", "URL")
	}
	return p.CommandLine(args...)
}
