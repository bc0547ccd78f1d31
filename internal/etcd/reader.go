package etcd

import (
	"bytes"
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsv1beta1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1beta1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes/scheme"

	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// aggregatorGroup is built in, but its types are in no library that we link.
const aggregatorGroup = "apiregistration.k8s.io"

// moreOfAName matches what follows the first colon of a name such as k3s gives, with a time in it.
var moreOfAName = regexp.MustCompile(`^(:[\w.+-]{2,64})+:`)

// reader decrypts and decodes values with the server's own transformers and serializers.
type reader struct {
	Decoder
	layout             Layout
	protobuf, anyOther runtime.Decoder
	crds               definitions
}

func newReader(file *keyconfig.Config, prefix string) (*reader, error) {
	types := runtime.NewScheme()
	err := errors.Join(scheme.AddToScheme(types), apiextensionsv1.AddToScheme(types), apiextensionsv1beta1.AddToScheme(types))
	return &reader{
		Decoder: Decoder{File: file, Prefix: prefix}, layout: NewLayout(), crds: definitions{versions: map[string][]string{}, custom: sets.New[schema.GroupResource]()},
		protobuf: protobuf.NewSerializer(types, types), anyOther: serializer.NewCodecFactory(types).UniversalDeserializer(),
	}, err
}

func (r *reader) classOf(ctx context.Context, v Value) Class {
	resource, isResource := r.layout.ResourceOf(v.Path)
	class := Class{Resource: resource}
	if !isResource {
		class.Records, _, _ = strings.Cut(v.Path, "/")
	}
	plaintext := r.decrypt(ctx, v, &class)
	if class.State == Readable {
		r.decode(v.Path, plaintext, &class)
	}
	if class.Key != keyconfig.Plaintext() && (class.State == MissingKey || class.State == WrongKey) {
		class.Undecryptable = !r.File.MayOpen(ctx, r.Prefix+v.Path, v.Data, class.Key, isObject)
	}
	if name, isCRD := strings.CutPrefix(v.Path, apiextensionsv1.GroupName+"/customresourcedefinitions/"); isCRD && class.State != Readable {
		r.crds.versions[name] = nil
	}
	return class
}

func (r *reader) decrypt(ctx context.Context, v Value, class *Class) (plaintext []byte) {
	encrypted := bytes.HasPrefix(v.Data, []byte(keyconfig.Prefix))
	var err error
	switch {
	case r.File != nil:
		plaintext, class.Key, err = r.File.Open(ctx, class.Resource, r.Prefix+v.Path, v.Data)
		writeKey, _ := r.File.WriteKey(class.Resource)
		class.Exposed = !encrypted && writeKey != keyconfig.Plaintext()
	case encrypted:
		err = keyconfig.ErrNotTried
	default:
		plaintext = v.Data
	}
	switch {
	case err == nil:
		class.State = Readable
	case errors.Is(err, keyconfig.ErrNotTried):
		class.State = NotTried
	case errors.Is(err, keyconfig.ErrMissingKey):
		class.State = MissingKey
	default:
		class.State = WrongKey
	}
	switch {
	case !encrypted:
		class.Key = keyconfig.Plaintext()
	case err != nil || class.Key.Provider == keyconfig.KMS:
		h := r.headerOf(class.Resource, v.Data)
		class.Key, class.KeyID = h.key(), h.keyID
		if guessed := r.File == nil || class.State == MissingKey; guessed && class.Key.Local() && h.provider != keyconfig.AESCBC {
			class.Key.Name += strings.TrimSuffix(string(moreOfAName.Find(h.rest[len(class.Key.Name):])), ":")
		}
	}
	return plaintext
}

func (r *reader) decode(path string, plaintext []byte, class *Class) {
	var object runtime.Object
	var kind *schema.GroupVersionKind
	var err error
	if bytes.HasPrefix(plaintext, []byte(protobufPrefix)) {
		object, kind, err = r.protobuf.Decode(plaintext, nil, nil)
	} else if form := plainForm(plaintext); form.Proof != Unrecognised {
		if kind = new(schema.FromAPIVersionAndKind(form.APIVersion, form.Kind)); !isCustom(path, class.Resource) {
			object, _, err = r.anyOther.Decode(plaintext, nil, nil)
		}
	}
	hasKind := kind != nil && kind.Version != "" && kind.Kind != ""
	if hasKind {
		class.APIVersion = kind.GroupVersion().String()
	}
	switch {
	case !hasKind && class.Key.Provider == keyconfig.AESCBC: // A wrong secret passes the padding check now and then.
		class.State = WrongKey
	case class.Resource.Group == unknownGroup:
		class.State = Abandoned
	case !hasKind, err != nil && !runtime.IsNotRegisteredError(err):
		class.State = Damaged
	case isCustom(path, class.Resource):
		r.crds.custom.Insert(class.Resource)
		class.State = r.crds.stateOf(*class)
	case err != nil && class.Resource.Group != aggregatorGroup:
		class.State = RemovedVersion
	default:
		r.crds.note(object)
	}
}

// isCustom goes by the path, which begins with the group for custom resources and for two built-in groups only.
func isCustom(path string, resource schema.GroupResource) bool {
	first, _, _ := strings.Cut(path, "/")
	return first == resource.Group && first != apiextensionsv1.GroupName && first != aggregatorGroup
}

// definitions is what has been seen of the CRDs.
type definitions struct {
	// versions has each CRD's, by its name. They are nil for a CRD that cannot be read.
	versions map[string][]string
	custom   sets.Set[schema.GroupResource]
	// complete is set once every value has been seen.
	complete bool
}

func (d *definitions) note(object runtime.Object) {
	switch crd := object.(type) {
	case *apiextensionsv1.CustomResourceDefinition:
		d.versions[crd.Name] = nil
		for _, version := range crd.Spec.Versions {
			d.versions[crd.Name] = append(d.versions[crd.Name], crd.Spec.Group+"/"+version.Name)
		}
	case *apiextensionsv1beta1.CustomResourceDefinition:
		d.versions[crd.Name] = []string{crd.Spec.Group + "/" + crd.Spec.Version}
		for _, version := range crd.Spec.Versions {
			d.versions[crd.Name] = append(d.versions[crd.Name], crd.Spec.Group+"/"+version.Name)
		}
	}
}

// stateOf judges a class of objects that were decoded.
func (d *definitions) stateOf(class Class) State {
	if !d.complete || !d.custom.Has(class.Resource) {
		return Readable
	}
	switch versions, defined := d.versions[class.Resource.String()]; {
	case !defined:
		return Abandoned
	case versions != nil && !slices.Contains(versions, class.APIVersion):
		return VersionNotInCRD
	}
	return Readable
}
