package plan

import (
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
)

const (
	// repairAnnotation holds an undo for as long as a repair has changed a CRD, so that another run can finish.
	repairAnnotation = "svm.dev/repair"
	repairFormat     = 1
)

// UnderRepair reports whether a repair has changed a CRD, and has yet to change it back.
func UnderRepair(crd metav1.ObjectMeta) bool { return metav1.HasAnnotation(crd, repairAnnotation) }

// undo says how to get from a CRD under repair to the one that is to be left.
type undo struct {
	Format int `json:"format"`
	// Remove has the versions that were put back.
	Remove []string `json:"remove,omitempty"`
	// Unserve has the versions that are served only for the migration.
	Unserve []string `json:"unserve,omitempty"`
	// Conversion is the CRD's own, if the repair has borrowed an older release's webhook.
	Conversion *apiextensionsv1.CustomResourceConversion `json:"conversion,omitempty"`
}

func (u undo) from(mending *crdmodel.CRD) *crdmodel.CRD {
	left := mending.DeepCopy()
	delete(left.Annotations, repairAnnotation)
	left.Spec.Versions = slices.DeleteFunc(left.Spec.Versions, func(version crdVersion) bool {
		return slices.Contains(u.Remove, version.Name)
	})
	for i, version := range left.Spec.Versions {
		left.Spec.Versions[i].Served = version.Served && !slices.Contains(u.Unserve, version.Name)
	}
	if u.Conversion != nil {
		left.Spec.Conversion = u.Conversion
	}
	return left
}

func (u undo) describe() []string {
	var changes []string
	if len(u.Remove) > 0 {
		changes = append(changes, "Take "+List(u.Remove)+" out of the CRD again")
	}
	if len(u.Unserve) > 0 {
		changes = append(changes, "Stop serving "+List(u.Unserve))
	}
	if u.Conversion != nil {
		changes = append(changes, "Put the CRD's own conversion back")
	}
	return changes
}
