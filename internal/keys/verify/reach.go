package verify

import (
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// Undiscovered has the errors of discovery that may hide a resource under one of the files' keys.
// An aggregated API that is down hides none: its objects are not kube-apiserver's to encrypt.
func Undiscovered(unreadable map[schema.GroupVersion]error, files ...*keyconfig.Config) []string {
	var causes []string
	for version, err := range unreadable {
		named := slices.ContainsFunc(files, func(file *keyconfig.Config) bool { return file.NamesGroup(version.Group) })
		mayBeCustom := named && !apierrors.IsServiceUnavailable(err)
		if crdmodel.IsBuiltIn(version.Group) || mayBeCustom {
			causes = append(causes, apierror.Message(err))
		}
	}
	slices.Sort(causes)
	return causes
}

// UnservedEntries returns the entries of the files that match no stored resource, each once. One that looks
// misspelt names the resource that was meant, but only if the file to be run leaves that without a rule.
func UnservedEntries(stores []catalog.Resource, toRun *keyconfig.Config, files ...*keyconfig.Config) (entries []assurance.UnservedEntry) {
	for _, file := range files {
		for _, entry := range file.Unserved(stores) {
			unserved := assurance.UnservedEntry{Entry: entry}
			nearest := catalog.NearestIn(stores, entry)
			if nearest != "" && !toRun.Covers(schema.ParseGroupResource(nearest)) {
				unserved.Nearest = nearest
			}
			if !slices.Contains(entries, unserved) {
				entries = append(entries, unserved)
			}
		}
	}
	return entries
}
