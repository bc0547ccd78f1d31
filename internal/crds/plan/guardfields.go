package plan

import (
	"bytes"
	"slices"
	"strconv"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
)

type schemaProps = apiextensionsv1.JSONSchemaProps

// guardFields returns a schema that refuses a new value only in the fields that the storage version lacks, so that an old
// operator can go on with all others. The server tolerates a value that a write leaves alone. enough is false if a write
// could still lose something, as through a schema that keeps unknown fields.
func guardFields(version, storage *schemaProps, carried []string) (_ *schemaProps, enough bool) {
	guards := fieldGuards{carried: carried}
	narrow, rest := version.DeepCopy(), version.DeepCopy()
	enough = guards.below("", narrow, rest, storage, nil)
	return narrow, enough && !crdmodel.SchemaMayDrop(rest, storage)
}

type fieldGuards struct{ carried []string }

// below guards each field in narrow that storage, which may be nil, lacks, and takes it out of rest.
// defaults are those of the fields above. It reports whether each could be guarded.
func (g fieldGuards) below(path string, narrow, rest, storage *schemaProps, defaults []byte) bool {
	if narrow.Default != nil {
		defaults = slices.Concat(defaults, narrow.Default.Raw)
	}
	if hasItems(narrow) {
		return g.below(path+"[*]", narrow.Items.Schema, rest.Items.Schema, itemsOf(storage), defaults)
	}
	for name, field := range narrow.Properties {
		child := strings.TrimPrefix(path+"."+name, ".")
		if crdmodel.IsImplicit(child) {
			continue
		}
		restOfField := rest.Properties[name]
		counterpart, kept := propertyOf(storage, name)
		guarded := true
		switch {
		case kept && counterpart == nil: // It is among the unknown fields that are kept.
		case kept, g.isCarried(child), field.Default != nil && len(field.Properties) > 0:
			guarded = g.below(child, &field, &restOfField, counterpart, defaults)
		default:
			// The server refuses a CRD whose own defaults break a rule.
			guarded = !bytes.Contains(defaults, []byte(strconv.Quote(name))) && refuseValues(&field)
		}
		if !guarded {
			return false
		}
		narrow.Properties[name] = field
		rest.Properties[name] = restOfField
		if !kept {
			delete(rest.Properties, name)
		}
	}
	return true
}

func (g fieldGuards) isCarried(path string) bool {
	return slices.ContainsFunc(g.carried, func(value string) bool { return crdmodel.Within(value, path) })
}

func itemsOf(list *schemaProps) *schemaProps {
	if list == nil || !hasItems(list) {
		return list // It may keep unknown fields.
	}
	return list.Items.Schema
}

func propertyOf(parent *schemaProps, name string) (_ *schemaProps, kept bool) {
	if parent == nil {
		return nil, false
	}
	if property, found := parent.Properties[name]; found {
		return &property, true
	}
	keepsUnknown := parent.XPreserveUnknownFields != nil && *parent.XPreserveUnknownFields
	return nil, keepsUnknown || parent.AdditionalProperties != nil
}

// refuseValues adds a rule that refuses any value but the field's default, if CEL can say that.
func refuseValues(field *schemaProps) bool {
	rule := "false"
	if field.Default != nil {
		hasLiteral := field.Type == "integer" || field.Type == "boolean" || field.Type == "string" && field.Format == ""
		if !hasLiteral {
			return false
		}
		rule = "self == " + string(field.Default.Raw)
	}
	field.XValidations = append(field.XValidations, guardRule(rule))
	return hasCELType(field)
}

func hasCELType(field *schemaProps) bool {
	switch {
	case hasItems(field):
		return hasCELType(field.Items.Schema)
	case field.AdditionalProperties != nil && field.AdditionalProperties.Schema != nil:
		return hasCELType(field.AdditionalProperties.Schema)
	}
	return field.XIntOrString || field.Type != "" && field.Type != "array"
}
