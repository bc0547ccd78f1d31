package check

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
)

// advise gives the objects' problems the remedies that depend on the release as a whole.
func advise(change crdmodel.Comparison, problems plan.Problems) {
	required := sets.New[string]()
	for problem := range problems {
		required.Insert(problem.RequiredAt)
	}
	widened, command := widen(change, sets.List(required.Delete("")))
	problems.Edit(func(problem *plan.Problem) {
		switch {
		case slices.Contains(widened, problem.RequiredAt) && isOptionalInStorage(change, problem.RequiredAt):
			problem.Remedy = fmt.Sprintf("The release adds the required fields to %s too. Install it, which changes no object, "+
				"and then set them through that version", change.Live.Storage().Name)
		case slices.Contains(widened, problem.RequiredAt):
			problem.Remedy = "The installed CRD has no place for the required fields. Add them to it with kubectl patch, " +
				"set them in each object and in its manifest, and then run kubectl svm upgrade"
			problem.Command = command
		case problem.Kind == plan.KindInvalid:
			problem.Remedy = "Correct those values first, in the objects and in their manifests"
		case problem.Kind == plan.KindPruned && problem.Remedy == "" && !problem.Unmendable:
			problem.Remedy = remedyForLoss(change)
		case problem.Remedy == remedyWebhook, problem.Remedy == remedyStartNewWebhook:
			problem.Remedy += ifItBringsTheWebhook(change)
		}
	})
}

// releaseInBetween is advised where the release lacks the version that the cluster stores. Projects serve both for a while.
func releaseInBetween(change crdmodel.Comparison) string {
	return fmt.Sprintf("a release in between, which serves both %s and %s", change.Live.Storage().Name, change.Next.Storage().Name)
}

func remedyForLoss(change crdmodel.Comparison) string {
	const byHand = "take those values out of the objects and their manifests. " +
		"One that has a new field to go to is set there after the upgrade, and before the new operator starts"
	if change.StorageRemoved && !change.Next.ConvertsByWebhook() && !change.Live.ConvertsByWebhook() {
		return "Nothing here converts the objects. If the project has " + releaseInBetween(change) + ", install that first. Otherwise " + byHand
	}
	return "First " + byHand
}

// ifItBringsTheWebhook is for an operator that is its own webhook, which nobody can start ahead of the install.
func ifItBringsTheWebhook(change crdmodel.Comparison) string {
	addsVersions := slices.ContainsFunc(change.Next.VersionNames(), func(name string) bool { return !change.Live.Has(name) })
	switch {
	case change.SameConversion() && !addsVersions:
		return ""
	case change.StorageRemoved:
		return ". If only the release itself brings that webhook, first install " + releaseInBetween(change)
	case len(change.RemovedStored) > 0:
		return ". If only the release itself brings that webhook, migrate the objects first, and then install it as usual"
	}
	return ". If only the release itself brings that webhook, install it as usual, which rewrites no object: " +
		"kubectl svm migrate --dry-run then tries it on each"
}

// isOptionalInStorage reports whether the release keeps the storage version, and gives that a field without requiring it.
func isOptionalInStorage(change crdmodel.Comparison, path string) bool {
	storage := change.Next.Storage()
	parentPath, name := splitPath(path)
	parent, _ := schemaAt(storage.Schema, parentPath)
	stays := storage.Served && storage.Name == change.Live.Storage().Name
	return stays && parent != nil && !lacks(parent, name) && !slices.Contains(parent.Required, name)
}

func splitPath(path string) (parent, name string) {
	dot := strings.LastIndex(path, ".")
	return path[:max(dot, 0)], path[dot+1:]
}

type jsonPatchOperation struct {
	Op    string          `json:"op"`
	Path  string          `json:"path"`
	Value json.RawMessage `json:"value"`
}

// widen returns those of the release's fields that the installed CRD cannot hold, and the command that adds them to it.
// Behind a webhook, the versions need not have the same paths.
func widen(change crdmodel.Comparison, paths []string) (widened []string, _ plan.Command) {
	if change.Live.ConvertsByWebhook() || change.Next.ConvertsByWebhook() {
		return nil, ""
	}
	var patch []jsonPatchOperation
	for _, path := range paths {
		parentPath, name := splitPath(path)
		wanted, _ := schemaAt(change.Next.Storage().Schema, path)
		for i, version := range change.Live.Spec.Versions {
			parent, pointer := schemaAt(version.Schema, parentPath)
			if wanted == nil || parent == nil || !lacks(parent, name) {
				continue
			}
			widened = append(widened, path)
			patch = append(patch, jsonPatchOperation{
				Op:    "add",
				Path:  fmt.Sprintf("/spec/versions/%d/schema/openAPIV3Schema%s/properties/%s", i, pointer, name),
				Value: placeFor(wanted),
			})
		}
	}
	text, _ := json.Marshal(patch) // It has nothing that cannot be encoded.
	return widened, plan.NewCommand("kubectl", "patch", "crd", change.Live.Metadata.Name, "--type=json", "--patch="+string(text))
}

func lacks(parent *apiextensionsv1.JSONSchemaProps, name string) bool {
	_, declared := parent.Properties[name]
	return !declared && len(parent.Properties) > 0 && !ptr.Deref(parent.XPreserveUnknownFields, false)
}

// placeFor returns the shortest schema that keeps a field's value. The release validates it.
func placeFor(field *apiextensionsv1.JSONSchemaProps) json.RawMessage {
	if field.Type == "" || field.Type == "object" || field.Type == "array" {
		return json.RawMessage(`{"x-kubernetes-preserve-unknown-fields":true}`)
	}
	return fmt.Appendf(nil, `{"type":%q}`, field.Type)
}

// schemaAt returns the schema of a path such as spec.mirrors[*].source, or nil, and the JSON pointer to it.
func schemaAt(schema *apiextensionsv1.JSONSchemaProps, path string) (_ *apiextensionsv1.JSONSchemaProps, pointer string) {
	steps := strings.FieldsFunc(strings.ReplaceAll(path, "[*]", ".[*]"), func(char rune) bool { return char == '.' })
	for _, step := range steps {
		property, declared := schema.Properties[step]
		switch {
		case step == "[*]" && schema.Items != nil && schema.Items.Schema != nil:
			schema = schema.Items.Schema
			pointer += "/items"
		case declared && !strings.ContainsAny(step, "/~"):
			schema = &property
			pointer += "/properties/" + step
		default:
			return nil, ""
		}
	}
	return schema, pointer
}
