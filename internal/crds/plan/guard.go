package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiservercel "k8s.io/apiserver/pkg/cel"
	"k8s.io/utils/ptr"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
)

// The API server prunes silently. So while a CRD of ours is installed, validation rules refuse the writes through
// which a client would lose a value. They are ours alone: whatever judges or compares CRDs takes them out first.

const (
	// guardMessage is what a refused client reads. It also tells our rules from the CRD's own.
	guardMessage = "kubectl svm is changing this CRD, and this write could lose a value: " +
		"use the storage version, or try again when that has ended"

	// A rule that mentions oldSelf is never ratcheted, so this one refuses even a write that changes nothing.
	refuseAll     = "oldSelf.hasValue() && false"
	refuseCreates = "oldSelf.hasValue()"
)

func guardRule(rule string) apiextensionsv1.ValidationRule {
	return apiextensionsv1.ValidationRule{Rule: rule, Message: guardMessage}
}

// guardRuleForCreates is evaluated where there is no old object too.
func guardRuleForCreates(rule string) apiextensionsv1.ValidationRule {
	return apiextensionsv1.ValidationRule{Rule: rule, Message: guardMessage, OptionalOldSelf: new(true)}
}

func isGuard(rule apiextensionsv1.ValidationRule) bool { return rule.Message == guardMessage }

// editSchemas returns a copy of a CRD, in which edit has been given the schema of each version that has one.
func editSchemas(definition *crdmodel.CRD, edit func(version string, root *apiextensionsv1.JSONSchemaProps)) *crdmodel.CRD {
	edited := definition.DeepCopy()
	for _, v := range edited.Spec.Versions {
		if v.Schema != nil && v.Schema.OpenAPIV3Schema != nil {
			edit(v.Name, v.Schema.OpenAPIV3Schema)
		}
	}
	return edited
}

// WithoutGuards returns a copy of a CRD as its owner wrote it.
func WithoutGuards(definition *crdmodel.CRD) *crdmodel.CRD {
	return editSchemas(definition, func(_ string, root *apiextensionsv1.JSONSchemaProps) { removeGuards(root) })
}

func removeGuards(schema *apiextensionsv1.JSONSchemaProps) {
	schema.XValidations = slices.DeleteFunc(schema.XValidations, isGuard)
	if len(schema.XValidations) == 0 {
		schema.XValidations = nil
	}
	if hasItems(schema) {
		removeGuards(schema.Items.Schema)
	}
	for name, property := range schema.Properties {
		removeGuards(&property)
		schema.Properties[name] = property
	}
}

// frozen refuses every write. It is for objects that have not been read yet, from which even a new label could drop a field.
func frozen(definition *crdmodel.CRD) *crdmodel.CRD {
	return editSchemas(definition, func(_ string, root *apiextensionsv1.JSONSchemaProps) {
		root.XValidations = append(root.XValidations, guardRuleForCreates(refuseAll))
	})
}

// IsFrozen reports whether a repair has left a CRD refusing every write.
func IsFrozen(definition *crdmodel.CRD) bool {
	root := crdmodel.WithSchemas(definition).Storage().Schema
	return slices.ContainsFunc(root.XValidations, isGuard)
}

// guarded returns a bridge that refuses new values through each version that can hold more than the storage version.
// The objects have been judged, so what they hold already is either kept or saved. final is the CRD that follows.
// carried has the values that the conversion webhook was seen to take to other fields.
func guarded(bridge, final *crdmodel.CRD, carried []string) *crdmodel.CRD {
	under := crdmodel.WithSchemas(bridge)
	next := crdmodel.From(final)
	storage := under.Storage().Name
	return editSchemas(bridge, func(version string, root *apiextensionsv1.JSONSchemaProps) {
		// A version that the release serves in the same way gets no guard: its clients would lose the same values afterwards.
		stays := next.Serves(version) && (under.ConvertsByWebhook() || storage == next.Storage().Name)
		if stays || !under.Serves(version) || !under.MayDrop(version, storage) {
			return
		}
		if narrow, enough := guardFields(root, under.Storage().Schema, carried); enough {
			*root = *narrow
			return
		}
		if under.ConvertsByWebhook() {
			// The migration's dry runs go through this version, to see what the webhook brings back.
			root.XValidations = append(root.XValidations, guardRuleForCreates(refuseCreates), guardRule(noNewValues(root)))
		} else {
			root.XValidations = append(root.XValidations, guardRuleForCreates(refuseAll))
		}
	})
}

// noNewValues returns a rule that lets a write change metadata and remove top-level fields.
// Where CEL cannot name every field, it lets a write change nothing.
func noNewValues(root *apiextensionsv1.JSONSchemaProps) string {
	const noChange = "self == oldSelf"
	var clauses []string
	for _, name := range slices.Sorted(maps.Keys(root.Properties)) {
		if crdmodel.IsImplicit(name) {
			continue
		}
		field, nameable := apiservercel.Escape(name)
		if !nameable || !hasCELType(new(root.Properties[name])) {
			return noChange
		}
		clauses = append(clauses, fmt.Sprintf("(!has(self.%[1]s) || has(oldSelf.%[1]s) && self.%[1]s == oldSelf.%[1]s)", field))
	}
	if len(clauses) == 0 || ptr.Deref(root.XPreserveUnknownFields, false) {
		return noChange
	}
	return strings.Join(clauses, " && ")
}
