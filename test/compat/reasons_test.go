package compat_test

import (
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/svm-controller/svm-controller/test/harness"
)

// sourceFacts is what the product's source says of its strings.
type sourceFacts struct {
	constants []constant
	// used has the identifiers and the quoted strings that appear other than as a constant's name or value.
	used map[string]bool
}

type constant struct {
	name, quoted string
	public       bool
}

func (s *sourceFacts) read(file *ast.File, public bool) {
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.ValueSpec:
			if len(node.Values) != 1 {
				break
			}
			if literal, ok := node.Values[0].(*ast.BasicLit); ok {
				s.constants = append(s.constants, constant{node.Names[0].Name, literal.Value, public && node.Names[0].IsExported()})
				return false
			}
		case *ast.Ident:
			s.used[node.Name] = true
		case *ast.BasicLit:
			s.used[node.Value] = true
		}
		return true
	})
}

// Most reasons take an outage to bring about, which the integration tests stage. This test goes by the
// source: a reason of a condition, an Event or an object's report must keep its spelling, and stay in use.
func TestReasons(t *testing.T) {
	t.Parallel()
	root, source := underTest(t).source, sourceFacts{used: map[string]bool{}}
	for _, folder := range []string{"cmd", "internal", "pkg"} {
		err := filepath.WalkDir(filepath.Join(root, folder), func(path string, _ fs.DirEntry, err error) error {
			if strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") {
				source.read(must(parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution))(t), folder == "pkg")
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}

	isReason := regexp.MustCompile(`^([Rr]eason|Finding|Failure|Condition)[A-Z]`)
	var offered, reasons []string
	for _, c := range source.constants {
		if !source.used[c.name] {
			continue
		}
		line := c.quoted // An internal constant may be renamed.
		if c.public {
			line = c.name + " = " + c.quoted
		}
		if offered = append(offered, line); isReason.MatchString(c.name) {
			reasons = append(reasons, line)
		}
	}
	for word := range source.used {
		offered = append(offered, word)
	}
	// An object's failure has this reason when the API server gives none.
	expectKept(t, append(released(t, "reasons.txt", reasons), `"Refused"`), offered)
}

func testReasonsOfCheck(c cluster) {
	type definition = apiextensionsv1.CustomResourceDefinition
	dropV1 := func(crd *definition) { crd.Spec.Versions = crd.Spec.Versions[1:] }
	setSize := func(schema *apiextensionsv1.JSONSchemaProps) func(*definition) {
		return func(crd *definition) {
			properties := crd.Spec.Versions[1].Schema.OpenAPIV3Schema.Properties["spec"].Properties
			if delete(properties, "size"); schema != nil {
				properties["size"] = *schema
			}
		}
	}
	stale, current := c.staleWidgets(harness.Widgets{}, 1), c.InstallWidgets(harness.Widgets{})
	converted := c.staleWidgets(harness.Widgets{Conversion: c.StartConversionWebhook(nil).Conversion}, 1)
	for _, test := range []struct {
		reason   string
		live     harness.Widgets
		edit     func(*definition)
		exitCode int
	}{
		{"StoredVersionRemoved", stale, dropV1, 1},
		{"ManagedFields", stale, dropV1, 1},
		{"StorageVersionRemoved", current, dropV1, 1},
		{"NoSharedVersion", stale, func(crd *definition) { dropV1(crd); crd.Spec.Versions[0].Name = "v3" }, 1},
		{"ImmutableField", stale, func(crd *definition) { crd.Spec.Scope = apiextensionsv1.ClusterScoped }, 1},
		{"InvalidSchema", stale, setSize(&apiextensionsv1.JSONSchemaProps{Type: "whole"}), 1},
		{"Invalid", stale, setSize(&apiextensionsv1.JSONSchemaProps{Type: "string"}), 1},
		{"Pruned", stale, setSize(nil), 1},
		{"ConversionRemoved", converted, func(crd *definition) { crd.Spec.Conversion = nil }, 1},
		{"NotChecked", c.unservedWidgets(), func(*definition) {}, 3},
	} {
		c.t.Run(test.reason, func(t *testing.T) {
			c, next := c.in(t), test.live.CRD("v2")
			test.edit(next)
			file := c.WriteFile("crd-*.json", must(json.Marshal(next))(t))
			result := c.expectExit(c.startPlugin(c.Config, "check", "-f", file, "-o=json"), test.exitCode)
			if !slices.Contains(strings.Fields(result.Stdout), `"`+test.reason+`",`) {
				t.Errorf("the reason is not in %s", result)
			}
		})
	}
}
