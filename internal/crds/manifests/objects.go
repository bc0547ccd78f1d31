package manifests

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kubejson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/tools/cache"
	strictjson "sigs.k8s.io/json"
)

const (
	crdKind      = "CustomResourceDefinition"
	maxListDepth = 8
)

// header is what tells the kinds apart.
type header struct {
	APIVersion string          `json:"apiVersion"`
	Kind       string          `json:"kind"`
	Metadata   json.RawMessage `json:"metadata"`
	Items      json.RawMessage `json:"items"`
}

// metadata returns as much as can be decoded. What is wrong with an object of another kind is for its installer to say.
func (h header) metadata() (metadata metav1.ObjectMeta) {
	_ = json.Unmarshal(h.Metadata, &metadata)
	return metadata
}

var errIncomplete = errors.New("it is incomplete")

// collect adds the objects in one JSON value. The items of a typed list may leave their kind to impliedKind.
func (r *reader) collect(value []byte, source, impliedKind string, depth int) error {
	switch {
	case depth > maxListDepth:
		return fmt.Errorf("lists are nested more than %d deep", maxListDepth)
	case bytes.HasPrefix(value, []byte("[")):
		return r.collectItems(value, source, impliedKind, depth)
	case !bytes.HasPrefix(value, []byte("{")):
		return nil
	}
	var head header
	if err := kubejson.Unmarshal(value, &head); err != nil {
		return err
	}
	if head.Kind == "" && impliedKind == crdKind {
		head.APIVersion = apiextensionsv1.SchemeGroupVersion.String()
		head.Kind = crdKind
	}
	if head.Kind != "" {
		r.objects++
	}
	switch {
	case strings.HasSuffix(head.Kind, "List") && bytes.HasPrefix(head.Items, []byte("[")):
		return r.collectItems(head.Items, source, strings.TrimSuffix(head.Kind, "List"), depth)
	case head.Kind == crdKind+"List":
		return nil
	case strings.EqualFold(head.Kind, crdKind) || strings.HasPrefix(head.APIVersion, apiextensionsv1.GroupName+"/"):
		if err := r.used.addCRD(value); err != nil {
			return err
		}
		crd, err := decodeCRD(value, head)
		if err != nil {
			return err
		}
		crd.Origin = r.originAt(source, crd.Annotations)
		return r.add(crd)
	case head.Kind != "":
		metadata := head.metadata()
		r.others = append(r.others, Object{
			Origin: r.originAt(source, metadata.Annotations),
			Kind:   schema.FromAPIVersionAndKind(head.APIVersion, head.Kind),
			Name:   cache.NewObjectName(metadata.Namespace, metadata.Name),
			JSON:   value,
		})
	}
	return nil
}

func (r *reader) originAt(source string, annotations map[string]string) Origin {
	origin := r.origin
	origin.Source = source
	if origin.Part == InTemplates && annotations[hookAnnotation] != "" {
		origin.Part = InHooks
	}
	return origin
}

func (r *reader) collectItems(list []byte, source, impliedKind string, depth int) error {
	var items []json.RawMessage
	if err := json.Unmarshal(list, &items); err != nil {
		return err
	}
	for i, item := range items {
		if err := r.collect(item, source, impliedKind, depth+1); err != nil {
			return fmt.Errorf("item %d: %w", i+1, err)
		}
	}
	return nil
}

func decodeCRD(value []byte, head header) (CRD, error) {
	want := apiextensionsv1.SchemeGroupVersion.String()
	if head.APIVersion != want || head.Kind != crdKind {
		return CRD{}, fmt.Errorf("found apiVersion %q and kind %q, but Kubernetes accepts only %s and %s",
			head.APIVersion, head.Kind, want, crdKind)
	}
	crd := CRD{CustomResourceDefinition: &apiextensionsv1.CustomResourceDefinition{}}
	unknown, err := strictjson.UnmarshalStrict(value, crd.CustomResourceDefinition, strictjson.DisallowUnknownFields)
	if err != nil {
		return CRD{}, err
	}
	for _, field := range unknown {
		crd.UnknownFields = append(crd.UnknownFields, field.Error())
	}
	apiextensionsv1.SetObjectDefaults_CustomResourceDefinition(crd.CustomResourceDefinition)
	if err := checkComplete(crd.CustomResourceDefinition); err != nil {
		return CRD{}, fmt.Errorf("%s %q: %w: %w", crdKind, crd.Name, errIncomplete, err)
	}
	return crd, nil
}

// checkComplete refuses fragments, such as a patch or a file that was cut short.
func checkComplete(crd *apiextensionsv1.CustomResourceDefinition) error {
	if crd.Name != crd.Spec.Names.Plural+"."+crd.Spec.Group {
		return errors.New("metadata.name must be spec.names.plural, a dot, and spec.group")
	}
	if crd.Spec.Names.Kind == "" || crd.Spec.Scope == "" {
		return errors.New("spec.names.kind and spec.scope are required")
	}
	storage := 0
	for i, version := range crd.Spec.Versions {
		if version.Name == "" || version.Schema == nil || version.Schema.OpenAPIV3Schema == nil {
			return fmt.Errorf("spec.versions[%d] needs a name and schema.openAPIV3Schema", i)
		}
		if version.Storage {
			storage++
		}
	}
	if storage != 1 {
		return fmt.Errorf("spec.versions must have one storage version, and has %d", storage)
	}
	return nil
}
