package cli

import (
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

func objectAdvice(reason string) string {
	const admission = "correct the objects, or exempt them from the policy or webhook, then migrate again. --subresource=status gets past rules that match only the main resource."
	return map[string]string{
		"Invalid":                     admission,
		"Forbidden":                   admission,
		"BadRequest":                  admission,
		"InternalError":               "repair the webhook, or make the objects fit their schema, then migrate again.",
		migrator.FailureNamespaceGone: "create the namespace again, then migrate again. Deleting it afterwards deletes these objects.",
		migrator.FailureWouldMutate:   "accept the change, which can start a rollout, with --mutation=Allow, or avoid the webhook with --subresource=status.",
		migrator.FailureManagedFields: "keep the field owners by moving them to the storage version, with --managed-fields=Relabel.",
		migrator.FailureUnreadable:    "put back the key or the version that they were stored with, then migrate again.",
		migrator.FailureStale:         "keep the old key and version. Find the API server that still writes them, then migrate again.",
	}[reason]
}

func migrationAdvice(reason string) string {
	return map[string]string{
		svmv1.ReasonResourceNotFound: "look the name up with kubectl api-resources, or pass --ignore-not-found.",
		svmv1.ReasonNotMigratable:    "leave this resource out.",
		svmv1.ReasonForbidden:        "have what is missing granted, or use another identity.",
		svmv1.ReasonMonitorNotSynced: "repair what keeps the objects from being listed, then migrate again.",
		svmv1.ReasonEtcdFull:         "compact and defragment etcd, disarm its alarm, then migrate again with --etcd-quota-bytes.",
		svmv1.ReasonTrimFailed:       "keep the old version in the CRD. Remove the cause, then migrate again.",
		svmv1.ReasonDeadlineExceeded: "allow more time with --active-deadline-seconds.",
		reasonDiscoveryFailed:        "find the API service that is down with kubectl get apiservices.",
	}[reason]
}
