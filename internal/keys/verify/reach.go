package verify

import (
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// Undiscovered has the errors of discovery that may hide a resource under one of the files' keys.
// An aggregated API that is down hides none: its objects are not kube-apiserver's to encrypt.
func Undiscovered(unreadable map[schema.GroupVersion]error, files ...*keyconfig.Config) []string {
	var causes []string
	for version, err := range unreadable {
		named := slices.ContainsFunc(files, func(file *keyconfig.Config) bool { return file.NamesGroup(version.Group) })
		if crdmodel.IsBuiltIn(version.Group) || named && !apierrors.IsServiceUnavailable(err) {
			causes = append(causes, apierror.Message(err))
		}
	}
	slices.Sort(causes)
	return causes
}
