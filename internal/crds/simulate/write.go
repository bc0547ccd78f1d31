package simulate

import (
	"cmp"
	"context"
	"errors"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Write is what the API server makes of a request, admission aside.
type Write struct {
	// Stored is what etcd would get if nothing were refused. It is nil for a request that cannot be decoded.
	Stored *unstructured.Unstructured
	// Unknown has the fields that are pruned from the request, or refused by strict field validation.
	Unknown  []string
	Refusals sets.Set[Refusal]
}

// Create follows a manifest through a create in its own version. Its error says only why Stored could not be worked out.
func (s Server) Create(ctx context.Context, manifest *unstructured.Unstructured) (Write, error) {
	schema, err := s.schema(VersionOf(manifest))
	if err != nil {
		return Write{}, err
	}
	sent, unknown, err := schema.decode(manifest, false)
	if malformed, is := errors.AsType[MalformedError](err); is {
		return Write{Refusals: sets.New(Refusal{Text: malformed.Error(), Field: malformed.Field})}, nil
	}
	s.fillName(sent)
	schema.strategy().PrepareForCreate(ctx, sent)
	write := Write{Unknown: unknown, Refusals: refusalsOf(schema.strategy().Validate(ctx, sent))}
	write.Stored, err = s.Through(ctx, sent, s.Storage().Name)
	return write, err
}

// Update follows a stored object through a write that changes only its metadata, as a migration's does.
// The server tolerates most of what is invalid in the fields that such a write leaves alone.
func (s Server) Update(ctx context.Context, stored *unstructured.Unstructured, version string) (Write, error) {
	schema, err := s.schema(version)
	if err != nil {
		return Write{}, err
	}
	old, err := s.Read(ctx, stored, version)
	if err != nil {
		return Write{}, err
	}
	s.fillName(old)
	old.SetResourceVersion(cmp.Or(old.GetResourceVersion(), "1")) // etcd's copy has none.
	sent, _, err := schema.decode(old, false)
	if err != nil {
		return Write{}, err
	}
	// Any change ends the tolerance for the rules at the object's root.
	sent.SetManagedFields(nil)
	sent.SetGenerateName(old.GetGenerateName() + "changed-")
	schema.strategy().PrepareForUpdate(ctx, sent, old)
	write := Write{Refusals: refusalsOf(schema.strategy().ValidateUpdate(ctx, sent, old))}
	sent.Object["metadata"] = old.Object["metadata"]
	write.Stored, err = s.Through(ctx, sent, s.Storage().Name)
	return write, err
}

// Refusals returns all that an object's own version has against it, status included, as when it is restored from a backup.
func (s Server) Refusals(ctx context.Context, item *unstructured.Unstructured) sets.Set[Refusal] {
	schema, err := s.schema(VersionOf(item))
	if err == nil {
		item, _, err = schema.decode(item, false)
	}
	if err != nil {
		return sets.New(Refusal{Text: err.Error()})
	}
	s.fillName(item)
	item.SetManagedFields(nil) // No schema decides about them, and they are slow to validate.
	return refusalsOf(schema.strategy().Validate(ctx, item))
}

// fillName gives an object what its installer or the server would, before it is validated.
func (s Server) fillName(item *unstructured.Unstructured) {
	item.SetName(cmp.Or(item.GetName(), item.GetGenerateName()+"unnamed"))
	if s.Spec.Scope == apiextensionsv1.NamespaceScoped {
		item.SetNamespace(cmp.Or(item.GetNamespace(), metav1.NamespaceDefault))
	} else {
		item.SetNamespace("")
	}
}
