package compat_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"
)

// describeSchema returns what a schema offers, and the fields that it requires, as "PARENT requires NAME".
func describeSchema(path string, schema apiextensionsv1.JSONSchemaProps) (offered, required []string) {
	offered = []string{strings.TrimSpace(fmt.Sprintf("%s is %s %s", path, schema.Type, schema.Format))}
	for _, value := range schema.Enum {
		offered = append(offered, fmt.Sprintf("%s takes %s", path, value.Raw))
	}
	if schema.Default != nil {
		offered = append(offered, fmt.Sprintf("%s defaults to %s", path, schema.Default.Raw))
	}
	for _, name := range schema.Required {
		required = append(required, path+" requires "+name)
	}
	descend := func(path string, child apiextensionsv1.JSONSchemaProps) {
		childOffers, childRequires := describeSchema(path, child)
		offered, required = append(offered, childOffers...), append(required, childRequires...)
	}
	for name, property := range schema.Properties {
		descend(path+"."+name, property)
	}
	if schema.Items != nil {
		descend(path+"[]", *schema.Items.Schema)
	}
	return offered, required
}

func TestCRD(t *testing.T) {
	t.Parallel()
	var crd apiextensionsv1.CustomResourceDefinition
	manifest := filepath.Join(underTest(t).source, "deploy", "crd", "svm.dev_storageversionmigrations.yaml")
	if err := yaml.UnmarshalStrict(must(os.ReadFile(manifest))(t), &crd); err != nil {
		t.Fatal(err)
	}
	offered := []string{fmt.Sprintf("%s is a %s-scoped %s", crd.Name, crd.Spec.Scope, crd.Spec.Names.Kind)}
	for _, name := range crd.Spec.Names.ShortNames {
		offered = append(offered, crd.Name+" is called "+name)
	}
	var required []string
	for _, version := range crd.Spec.Versions {
		if version.Served {
			versionOffers, versionRequires := describeSchema(version.Name, *version.Schema.OpenAPIV3Schema)
			offered, required = append(offered, versionOffers...), append(required, versionRequires...)
		}
	}

	fields := released(t, "crd-fields.txt", offered)
	expectKept(t, fields, offered)
	for _, line := range without(required, released(t, "crd-required.txt", required)) {
		// No released object has a new parent, so that may require what it likes.
		parent, _, _ := strings.Cut(line, " ")
		if slices.ContainsFunc(fields, func(field string) bool { return strings.HasPrefix(field, parent+" ") }) {
			t.Errorf("%s, which released objects may lack", line)
		}
	}
}
