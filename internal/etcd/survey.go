package etcd

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsv1beta1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1beta1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"

	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// aggregatorGroup is built in, but its types are in no library that we link.
const aggregatorGroup = "apiregistration.k8s.io"

// crdDirectory has the CRDs, by name.
const crdDirectory = apiextensionsv1.GroupName + "/customresourcedefinitions/"

// survey gives each value its Class. It decodes whole objects, with the server's own serializers.
type survey struct {
	Decoder
	spares             []Spare
	layout             Layout
	protobuf, anyOther runtime.Decoder
	crds               definitions
}

func newSurvey(file *keyconfig.Config, spares []Spare, prefix string) (*survey, error) {
	types := runtime.NewScheme()
	err := errors.Join(scheme.AddToScheme(types), apiextensionsv1.AddToScheme(types), apiextensionsv1beta1.AddToScheme(types))
	if err != nil {
		return nil, err
	}
	return &survey{
		Decoder:  Decoder{File: file, Prefix: prefix},
		spares:   append([]Spare{{File: file}}, spares...),
		layout:   NewLayout(),
		protobuf: protobuf.NewSerializer(types, types),
		anyOther: serializer.NewCodecFactory(types).UniversalDeserializer(),
		crds:     newDefinitions(),
	}, nil
}

func (s *survey) classOf(ctx context.Context, value Value) Class {
	resource, isResource := s.layout.ResourceOf(value.Path)
	found := s.classify(ctx, resource, value)
	class := Class{Resource: resource, Key: s.keyOf(found), KeyID: found.header.keyID}
	if !isResource {
		class.Records, _, _ = strings.Cut(value.Path, "/")
	}
	if s.File != nil && !found.encrypted {
		writeKey, _ := s.File.WriteKey(resource)
		class.Exposed = writeKey != keyconfig.Plaintext()
	}
	switch {
	case found.err == nil:
		class.APIVersion = apiVersionOf(found)
		class.State = s.decode(value.Path, found.plaintext, class)
	case errors.Is(found.err, keyconfig.ErrNotTried):
		class.State = NotTried
	case errors.Is(found.err, keyconfig.ErrMissingKey):
		class.State = MissingKey
	default:
		class.State = WrongKey
	}
	if found.encrypted && (class.State == MissingKey || class.State == WrongKey) {
		class.Found, class.Undecryptable = s.search(ctx, value, class.Key)
	}
	if class.State == Readable && class.Key.Provider == keyconfig.AESCBC {
		class.Contested = s.File.Contested(ctx, resource, s.Prefix+value.Path, value.Data)
	}
	if name, isCRD := strings.CutPrefix(value.Path, crdDirectory); isCRD && class.State != Readable {
		s.crds.versions[name] = nil
	}
	return class
}

// search tries every key of every file on a value.
func (s *survey) search(ctx context.Context, value Value, named keyconfig.Key) (found Found, none bool) {
	none = true
	for _, spare := range s.spares {
		key, decrypts := spare.File.FindKey(ctx, s.Prefix+value.Path, value.Data, named, isObject)
		switch {
		case decrypts:
			return Found{In: spare.Name, SecretHash: key.SecretHash}, false
		case key != nil && none:
			found = Found{In: spare.Name, Untried: true}
			none = false
		}
	}
	return found, none
}

// classByHeader tells only a value's resource and key.
func (s *survey) classByHeader(value Value) Class {
	resource, _ := s.layout.ResourceOf(value.Path)
	class := Class{Resource: resource, Key: keyconfig.Plaintext(), State: NotTried}
	if keyconfig.IsEncrypted(value.Data) {
		header := s.headerOf(resource, value.Data)
		class.Key, class.KeyID = header.key(), header.keyID
		if s.File == nil || !slices.ContainsFunc(s.File.Keys(resource), class.Key.Is) {
			class.Key = header.likeliestKey()
		}
	}
	return class
}

// keyOf goes by the header for KMS, since only that has the key ID.
func (s *survey) keyOf(found reading) keyconfig.Key {
	nameUnknown := s.File == nil || errors.Is(found.err, keyconfig.ErrMissingKey)
	switch {
	case found.encrypted && nameUnknown:
		return found.header.likeliestKey()
	case found.key.Provider == keyconfig.KMS:
		return found.header.key()
	}
	return found.key
}

// apiVersionOf is empty unless the value is an object whose apiVersion can be parsed.
func apiVersionOf(found reading) string {
	kind := found.typeMeta.GroupVersionKind()
	if kind.Version == "" {
		return ""
	}
	return kind.GroupVersion().String()
}

// decode returns the state of a value that a server gets a plaintext from. class has all else that is known of it.
func (s *survey) decode(path string, plaintext []byte, class Class) State {
	isObject := class.APIVersion != ""
	switch {
	case !isObject && class.Key.Provider == keyconfig.AESCBC: // A wrong secret passes the padding check now and then.
		return WrongKey
	case class.Resource.Group == unknownGroup:
		return Abandoned
	case !isObject:
		return Damaged
	}
	custom := isCustom(path, class.Resource)
	var object runtime.Object
	var err error
	if bytes.HasPrefix(plaintext, []byte(protobufPrefix)) {
		object, _, err = s.protobuf.Decode(plaintext, nil, nil)
	} else if !custom {
		object, _, err = s.anyOther.Decode(plaintext, nil, nil)
	}
	switch {
	case err != nil && !runtime.IsNotRegisteredError(err):
		return Damaged
	case custom:
		s.crds.custom.Insert(class.Resource)
		return s.crds.stateOf(class)
	case err != nil && class.Resource.Group != aggregatorGroup:
		return RemovedVersion
	}
	s.crds.note(object)
	return Readable
}

// isCustom goes by the path, which begins with the group for custom resources and for two built-in groups only.
func isCustom(path string, resource schema.GroupResource) bool {
	first, _, _ := strings.Cut(path, "/")
	return first == resource.Group && first != apiextensionsv1.GroupName && first != aggregatorGroup
}
