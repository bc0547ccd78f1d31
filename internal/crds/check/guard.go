package check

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
	guardMessage = "kubectl svm is changing this CRD, and this write could lose a value: use the storage version, or try again when that has ended"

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
func editSchemas(definition *CRD, edit func(version string, root *apiextensionsv1.JSONSchemaProps)) *CRD {
	edited := definition.DeepCopy()
	for _, v := range edited.Spec.Versions {
		if v.Schema != nil && v.Schema.OpenAPIV3Schema != nil {
			edit(v.Name, v.Schema.OpenAPIV3Schema)
		}
	}
	return edited
}

func withoutGuards(definition *CRD) *CRD {
	return editSchemas(definition, func(_ string, root *apiextensionsv1.JSONSchemaProps) {
		root.XValidations = slices.DeleteFunc(root.XValidations, isGuard)
		if len(root.XValidations) == 0 {
			root.XValidations = nil
		}
	})
}

// frozen refuses every write. It is for objects that have not been read yet, from which even a new label could drop a field.
func frozen(definition *CRD) *CRD {
	return editSchemas(definition, func(_ string, root *apiextensionsv1.JSONSchemaProps) {
		root.XValidations = append(root.XValidations, guardRuleForCreates(refuseAll))
	})
}

// IsFrozen reports whether a repair has left a CRD refusing every write.
func IsFrozen(definition *CRD) bool {
	root := crdmodel.WithSchemas(definition).Storage().Schema
	return slices.ContainsFunc(root.XValidations, isGuard)
}

// guarded keeps clients from writing new values through a version of a bridge that the storage version cannot hold
// whole. The objects have been judged, so what they have now is either kept or saved. final is the CRD that follows.
func guarded(bridge, final *CRD) *CRD {
	under, next := newRelease(crdmodel.WithSchemas(bridge), nil), crdmodel.From(final)
	storage := under.Storage().Name
	return editSchemas(bridge, func(version string, root *apiextensionsv1.JSONSchemaProps) {
		// The clients of a version that stays must not be held up for what the release has them do anyway.
		stays := next.Serves(version) && (under.ConvertsByWebhook() || storage == next.Storage().Name)
		if stays || !under.Serves(version) || !under.compare(version, storage).mayDrop {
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

// noNewValues returns a rule that lets a write change only metadata, or nothing where CEL cannot name every other field.
func noNewValues(root *apiextensionsv1.JSONSchemaProps) string {
	const noChange = "self == oldSelf"
	var clauses []string
	for _, name := range slices.Sorted(maps.Keys(root.Properties)) {
		if isTypeOrObjectMeta(name) {
			continue
		}
		field, nameable := apiservercel.Escape(name)
		if !nameable || root.Properties[name].Type == "" {
			return noChange
		}
		clauses = append(clauses, fmt.Sprintf("(!has(self.%[1]s) || has(oldSelf.%[1]s) && self.%[1]s == oldSelf.%[1]s)", field))
	}
	if len(clauses) == 0 || ptr.Deref(root.XPreserveUnknownFields, false) {
		return noChange
	}
	return strings.Join(clauses, " && ")
}

func isTypeOrObjectMeta(field string) bool {
	return field == "apiVersion" || field == "kind" || field == "metadata"
}
