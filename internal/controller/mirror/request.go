package mirror

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/svm-controller/svm-controller/internal/controller/derived"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// These annotations tie a migration to the request that it serves. An owner
// reference alone would not do: deleting with --cascade=orphan removes it.
const (
	requestNameAnnotation = "svm.dev/request-name"
	requestUIDAnnotation  = "svm.dev/request-uid"
)

// request has the fields of every version of both APIs.
type request struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		Resource svmv1.Resource `json:"resource"`
	} `json:"spec"`
	Status status `json:"status"`
}

type status struct {
	Conditions      []condition `json:"conditions"`
	ResourceVersion string      `json:"resourceVersion,omitempty"`
}

type condition struct {
	Type    string                 `json:"type"`
	Status  metav1.ConditionStatus `json:"status"`
	Reason  string                 `json:"reason,omitempty"`
	Message string                 `json:"message"` // Required from v1beta1, even when empty.
	// LastUpdateTime belongs to v1alpha1, and the other two to later versions.
	LastUpdateTime     *metav1.Time `json:"lastUpdateTime,omitempty"`
	LastTransitionTime *metav1.Time `json:"lastTransitionTime,omitempty"`
	ObservedGeneration int64        `json:"observedGeneration,omitempty"`
}

func (r *request) finished() bool {
	return slices.ContainsFunc(r.Status.Conditions, func(c condition) bool {
		return c.Status == metav1.ConditionTrue && (c.Type == svmv1.ConditionSucceeded || c.Type == svmv1.ConditionFailed)
	})
}

// migrationName differs for a request that was recreated, or edited to name another resource.
func (a API) migrationName(name string, uid types.UID, resource svmv1.Resource) string {
	return derived.Name(a.namePrefix+name, string(uid), resource.Group, resource.Version, resource.Resource)
}

func (a API) migrationFor(r *request) *svmv1.StorageVersionMigration {
	return &svmv1.StorageVersionMigration{
		ObjectMeta: metav1.ObjectMeta{
			Name:            a.migrationName(r.Name, r.UID, r.Spec.Resource),
			Labels:          map[string]string{derived.CreatedByLabel: a.controller},
			Annotations:     map[string]string{requestNameAnnotation: r.Name, requestUIDAnnotation: string(r.UID)},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: r.APIVersion, Kind: r.Kind, Name: r.Name, UID: r.UID}},
		},
		Spec: svmv1.StorageVersionMigrationSpec{Resource: r.Spec.Resource},
	}
}

// servedBy returns the name of the request that a migration serves. A user's
// copy of such a migration, under another name, serves none.
func (a API) servedBy(migration *svmv1.StorageVersionMigration) (string, bool) {
	name := migration.Annotations[requestNameAnnotation]
	uid := types.UID(migration.Annotations[requestUIDAnnotation])
	return name, migration.Name == a.migrationName(name, uid, migration.Spec.Resource)
}
