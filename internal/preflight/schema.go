package preflight

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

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
	"k8s.io/apimachinery/pkg/util/validation/field"
	celconfig "k8s.io/apiserver/pkg/apis/cel"

	"github.com/svm-controller/svm-controller/internal/crd"
)

// versionSchema prunes, defaults and validates objects with the API server's own code, in the server's order.
type versionSchema struct {
	apiVersion string
	structural *structuralschema.Structural
	openAPI    validation.SchemaValidator
	rules      *cel.Validator
}

func structuralOf(version crd.Version) (*apiextensions.JSONSchemaProps, *structuralschema.Structural, error) {
	props := &apiextensions.JSONSchemaProps{}
	if err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(version.Schema, props, nil); err != nil {
		return nil, nil, err
	}
	structural, err := structuralschema.NewStructural(props)
	if err != nil {
		return nil, nil, err
	}
	errs, types := structuralschema.ValidateStructural(nil, structural), []string{"array", "boolean", "integer", "number", "object", "string"}
	(&structuralschema.Visitor{Structural: func(s *structuralschema.Structural) bool {
		if s.Type != "" && !slices.Contains(types, s.Type) {
			errs = append(errs, field.NotSupported(field.NewPath("type"), s.Type, types))
		}
		return false
	}}).Visit(structural)
	return props, structural, errs.ToAggregate()
}

func compile(d *crd.Definition, name string) (*versionSchema, error) {
	version, _ := d.Version(name)
	props, structural, err := structuralOf(version)
	if err != nil {
		return nil, err
	}
	structural = structural.DeepCopy()
	if err := defaulting.PruneDefaults(structural); err != nil {
		return nil, err
	}
	(&structuralschema.Visitor{Structural: dropComputedMessages}).Visit(structural)
	openAPI, _, err := validation.NewSchemaValidator(props)
	return &versionSchema{
		apiVersion: d.Spec.Group + "/" + name, structural: structural, openAPI: openAPI,
		rules: cel.NewValidator(structural, true, celconfig.PerCallLimit),
	}, err
}

// dropComputedMessages keeps an object's values out of the messages of the rules that it breaks.
func dropComputedMessages(s *structuralschema.Structural) bool {
	for i := range s.XValidations {
		s.XValidations[i].MessageExpression = ""
	}
	return true
}

var listIndex = regexp.MustCompile(`\[\d+\]`)

// problems returns the fields that the schema would drop from an object, and the reasons why it would refuse it.
func (s *versionSchema) problems(ctx context.Context, original *unstructured.Unstructured) []problem {
	object := original.DeepCopy()
	object.SetAPIVersion(s.apiVersion)
	var found []problem
	add := func(reason, message string) {
		found = append(found, problem{verdict: Unsafe, reason: reason, message: listIndex.ReplaceAllString(message, "[*]")})
	}
	for _, path := range pruning.PruneWithOptions(object.Object, s.structural, true, structuralschema.UnknownFieldPathOptions{TrackUnknownFieldPaths: true}) {
		add(ReasonPruned, path+" is not in the new schema, and would be lost")
	}
	defaulting.PruneNonNullableNullsWithoutDefaults(object.Object, s.structural)
	defaulting.Default(object.Object, s.structural)
	for _, err := range s.validate(ctx, object) {
		add(ReasonInvalid, "would become invalid and can refuse writes: "+describe(err))
	}
	return found
}

func (s *versionSchema) validate(ctx context.Context, object *unstructured.Unstructured) field.ErrorList {
	errs := validation.ValidateCustomResource(nil, object.Object, s.openAPI)
	errs = append(errs, objectmeta.Validate(ctx, nil, object.Object, s.structural, false)...)
	if len(errs) > 0 {
		return errs // The remaining checks assume the right shape.
	}
	errs = listtype.ValidateListSetsAndMaps(nil, s.structural, object.Object)
	// With itself as the old object, rules about changes see a write that changes nothing.
	broken, _ := s.rules.Validate(ctx, nil, s.structural, object.Object, object.Object, celconfig.RuntimeCELCostBudget)
	return append(errs, broken...)
}

// describe leaves out the offending value.
func describe(err *field.Error) string {
	path, detail := strings.ReplaceAll(err.Field, "<nil>", "the object"), err.Detail
	if err.Type == field.ErrorTypeTypeInvalid {
		detail, _, _ = strings.Cut(detail, `: "`)
	}
	if _, rest, found := strings.Cut(detail, " in body "); found {
		return path + " " + rest
	}
	return strings.TrimSuffix(fmt.Sprintf("%s: %s: %s", path, err.Type, detail), ": ")
}

// schemaChange is one version's schema before and after the upgrade.
type schemaChange struct {
	before, after *versionSchema
}

// newProblems leaves out what is wrong with the object already.
func (c schemaChange) newProblems(ctx context.Context, object *unstructured.Unstructured) []problem {
	after := c.after.problems(ctx, object)
	if len(after) == 0 || c.before == nil {
		return after
	}
	before := c.before.problems(ctx, object)
	return slices.DeleteFunc(after, func(p problem) bool { return slices.Contains(before, p) })
}
