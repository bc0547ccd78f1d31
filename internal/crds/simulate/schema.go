package simulate

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structuralschema "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/listtype"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/objectmeta"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	celconfig "k8s.io/apiserver/pkg/apis/cel"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
)

// versionSchema prunes, defaults and validates objects with the API server's own code.
type versionSchema struct {
	structural   *structuralschema.Structural
	keepsUnknown bool
	openAPI      validation.SchemaValidator
	// rules are slow to compile, and often not needed.
	rules func() *cel.Validator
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
	return &versionSchema{
		structural:   structural,
		keepsUnknown: definition.Spec.PreserveUnknownFields,
		openAPI:      openAPI,
		rules:        sync.OnceValue(func() *cel.Validator { return cel.NewValidator(structural, true, celconfig.PerCallLimit) }),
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

var (
	// A wrong format is reported in the same words, with the format's name.
	wrongType = regexp.MustCompile(`must be of type (array|boolean|integer|number|object|string)\b`)
	// The error of a rule that cannot be evaluated may quote a value.
	evaluationError = regexp.MustCompile(`(?s)^.*(evaluating|signature for) rule: `)
)

// prune returns the paths of the unknown fields that it removes.
func (s *versionSchema) prune(object *unstructured.Unstructured) []string {
	if s.keepsUnknown {
		return nil
	}
	tracking := structuralschema.UnknownFieldPathOptions{TrackUnknownFieldPaths: true}
	unknown := pruning.PruneWithOptions(object.Object, s.structural, true, tracking)
	defaulting.PruneNonNullableNullsWithoutDefaults(object.Object, s.structural)
	return unknown
}

func (s *versionSchema) withDefaults(object *unstructured.Unstructured) *unstructured.Unstructured {
	object = object.DeepCopy()
	defaulting.Default(object.Object, s.structural)
	return object
}

// Refusal is one reason why a write would be refused. It quotes no value.
type Refusal struct {
	Text string
	// WrongTypeAt is the field, if the reason is the type of its value.
	WrongTypeAt string
}

func (s *versionSchema) refusals(ctx context.Context, object *unstructured.Unstructured) sets.Set[Refusal] {
	reasons := sets.New[Refusal]()
	for _, err := range s.validate(ctx, s.withDefaults(object)) {
		reason := Refusal{Text: AnyIndex(describe(err))}
		if isWrongType(err) {
			reason.WrongTypeAt = AnyIndex(err.Field)
		}
		reasons.Insert(reason)
	}
	return reasons
}

func isWrongType(err *field.Error) bool {
	return err.Type == field.ErrorTypeTypeInvalid && wrongType.MatchString(err.Detail)
}

// misfits returns the fields that are unknown or of the wrong type. Field management fails on those, and prunes nothing.
func (s *versionSchema) misfits(object *unstructured.Unstructured) sets.Set[string] {
	paths := sets.New[string]()
	for _, path := range s.prune(object.DeepCopy()) {
		paths.Insert(AnyIndex(path))
	}
	for _, err := range validation.ValidateCustomResource(nil, object.Object, s.openAPI) {
		if isWrongType(err) {
			paths.Insert(AnyIndex(err.Field))
		}
	}
	return paths
}

func (s *versionSchema) validate(ctx context.Context, object *unstructured.Unstructured) field.ErrorList {
	errs := validation.ValidateCustomResource(nil, object.Object, s.openAPI)
	errs = append(errs, objectmeta.Validate(ctx, nil, object.Object, s.structural, false)...)
	if len(errs) > 0 {
		return errs // The remaining checks assume the right shape.
	}
	errs = listtype.ValidateListSetsAndMaps(nil, s.structural, object.Object)
	// With itself as the old object, rules about changes see a write that changes nothing.
	broken, _ := s.rules().Validate(ctx, nil, s.structural, object.Object, object.Object, celconfig.RuntimeCELCostBudget)
	return append(errs, broken...)
}

// describe leaves out the offending value.
func describe(err *field.Error) string {
	path := strings.ReplaceAll(err.Field, "<nil>", "the object")
	detail := evaluationError.ReplaceAllString(err.Detail, "cannot evaluate rule: ")
	if err.Type == field.ErrorTypeTypeInvalid {
		detail, _, _ = strings.Cut(detail, `: "`)
	}
	if _, rest, found := strings.Cut(detail, " in body "); found {
		return path + " " + rest
	}
	return strings.TrimSuffix(fmt.Sprintf("%s: %s: %s", path, err.Type, detail), ": ")
}
