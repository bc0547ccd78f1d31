package etcd

import (
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsv1beta1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1beta1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
)

// definitions is what a survey has seen of the CRDs.
type definitions struct {
	// versions has each CRD's apiVersions, by its name. They are nil for a CRD that cannot be read.
	versions map[string][]string
	// custom has the custom resources that have objects.
	custom sets.Set[schema.GroupResource]
	// complete is set once every value has been seen.
	complete bool
}

func newDefinitions() definitions {
	return definitions{versions: map[string][]string{}, custom: sets.New[schema.GroupResource]()}
}

// note takes any object, and ignores what is not a CRD.
func (d *definitions) note(object runtime.Object) {
	switch crd := object.(type) {
	case *apiextensionsv1.CustomResourceDefinition:
		d.versions[crd.Name] = nil
		for _, version := range crd.Spec.Versions {
			d.versions[crd.Name] = append(d.versions[crd.Name], crd.Spec.Group+"/"+version.Name)
		}
	case *apiextensionsv1beta1.CustomResourceDefinition:
		d.versions[crd.Name] = []string{crd.Spec.Group + "/" + crd.Spec.Version}
		for _, version := range crd.Spec.Versions {
			d.versions[crd.Name] = append(d.versions[crd.Name], crd.Spec.Group+"/"+version.Name)
		}
	}
}

// stateOf holds a class of decoded objects against their CRD.
func (d *definitions) stateOf(class Class) State {
	if !d.complete || !d.custom.Has(class.Resource) {
		return Readable
	}
	versions, defined := d.versions[class.Resource.String()]
	switch {
	case !defined:
		return Abandoned
	case versions != nil && !slices.Contains(versions, class.APIVersion):
		return VersionNotInCRD
	}
	return Readable
}

// contradict reports whether a set was taken for Readable before its CRD showed otherwise.
func (d *definitions) contradict(set ValueSet) bool {
	return set.State == Readable && d.stateOf(set.Class) != Readable
}
