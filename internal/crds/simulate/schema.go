package simulate

import (
	"slices"
	"sync"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structuralschema "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/objectmeta"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	"k8s.io/apiextensions-apiserver/pkg/registry/customresource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/registry/rest"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
)

// versionSchema prunes, defaults and validates objects with the API server's own code.
type versionSchema struct {
	structural   *structuralschema.Structural
	keepsUnknown bool
	openAPI      validation.SchemaValidator
	// strategy compiles the CEL rules, which is slow and often not needed.
	strategy func() rest.RESTCreateUpdateStrategy
}

func compile(definition *crdmodel.Definition, name string) (*versionSchema, error) {
	version, _ := definition.Version(name)
	props := &apiextensions.JSONSchemaProps{}
	if err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(version.Schema, props, nil); err != nil {
		return nil, err
	}
	structural, err := structuralschema.NewStructural(props)
	if err == nil {
		err = defaulting.PruneDefaults(structural)
	}
	if err != nil && definition.Spec.PreserveUnknownFields { // Such a CRD need not have a structural schema.
		structural = &structuralschema.Structural{}
	} else if err != nil {
		return nil, err
	}
	(&structuralschema.Visitor{Structural: dropComputedMessages}).Visit(structural)
	openAPI, _, err := validation.NewSchemaValidator(props)
	if err != nil {
		return nil, err
	}
	var subresources apiextensions.CustomResourceSubresources
	if version.Subresources != nil {
		err = apiextensionsv1.Convert_v1_CustomResourceSubresources_To_apiextensions_CustomResourceSubresources(
			version.Subresources, &subresources, nil)
	}
	strategy := func() rest.RESTCreateUpdateStrategy {
		namespaced := definition.Spec.Scope == apiextensionsv1.NamespaceScoped
		kind := definition.Kind().WithVersion(name)
		// What is left out serves only writes to /status, and field selectors.
		return customresource.NewStrategy(nil, namespaced, kind, openAPI, nil, structural, subresources.Status, subresources.Scale, nil)
	}
	return &versionSchema{
		structural:   structural,
		keepsUnknown: definition.Spec.PreserveUnknownFields,
		openAPI:      openAPI,
		strategy:     sync.OnceValue(strategy),
	}, err
}

// dropComputedMessages keeps an object's values out of the messages of the rules that it breaks.
func dropComputedMessages(s *structuralschema.Structural) bool {
	s.XValidations = slices.Clone(s.XValidations)
	for i := range s.XValidations {
		s.XValidations[i].MessageExpression = ""
	}
	return true
}

// coerce has the steps of the server's unstructuredSchemaCoercer, which is not exported and runs after each decoding and
// conversion. It returns the paths of the unknown fields that it removes. In what comes from etcd, the metadata of an
// embedded resource loses its malformed fields. Anywhere else, those are an error.
func (s *versionSchema) coerce(object *unstructured.Unstructured, fromEtcd bool) (unknown []string, _ error) {
	if !s.keepsUnknown {
		tracking := structuralschema.UnknownFieldPathOptions{TrackUnknownFieldPaths: true}
		unknown = pruning.PruneWithOptions(object.Object, s.structural, true, tracking)
		defaulting.PruneNonNullableNullsWithoutDefaults(object.Object, s.structural)
	}
	options := objectmeta.CoerceOptions{DropInvalidFields: fromEtcd, ReturnUnknownFieldPaths: true}
	invalid, unknownMetadata := objectmeta.CoerceWithOptions(nil, object.Object, s.structural, false, options)
	if invalid != nil { // The error itself would quote the value.
		return nil, MalformedError{Field: AnyIndex(invalid.Field)}
	}
	return append(unknown, unknownMetadata...), nil
}

// MalformedError is about an object that the API server cannot decode.
type MalformedError struct{ Field string }

func (e MalformedError) Error() string { return e.Field + " is not valid in an embedded resource" }

// decode does to a copy of an object what the server does when it reads that from a request, or from etcd.
func (s *versionSchema) decode(object *unstructured.Unstructured, fromEtcd bool) (_ *unstructured.Unstructured, unknown []string, _ error) {
	object = object.DeepCopy()
	unknown, err := s.coerce(object, fromEtcd)
	defaulting.Default(object.Object, s.structural)
	return object, unknown, err
}

// misfits returns the fields that are unknown or of the wrong type. Field management fails on those, and prunes nothing.
func (s *versionSchema) misfits(object *unstructured.Unstructured) sets.Set[string] {
	paths := sets.New[string]()
	unknown, _ := s.coerce(object.DeepCopy(), true) // What cannot be decoded is reported as such.
	for _, path := range unknown {
		paths.Insert(AnyIndex(path))
	}
	for _, err := range validation.ValidateCustomResource(nil, object.Object, s.openAPI) {
		if isWrongType(err) {
			paths.Insert(AnyIndex(err.Field))
		}
	}
	return paths
}
