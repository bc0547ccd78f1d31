package simulate

import (
	"context"
	"slices"

	structuralschema "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// These are the keys of an Object that are not versions.
const (
	// InEtcd is the object as it is stored.
	InEtcd = "(etcd)"
	// WrittenBack is what a dry run of an empty patch made of it.
	WrittenBack = "(dry run)"
)

// Object is one revision of an object, as each served version shows it, and perhaps InEtcd and WrittenBack.
// An encrypted value, or a refused dry run, has only a name and a resourceVersion.
type Object map[string]*unstructured.Unstructured

// StoredForm is one way in which an object may be stored.
type StoredForm struct {
	Version string
	// Content is nil if only a webhook could show it.
	Content *unstructured.Unstructured
	// Partial means that the value may have fields that no served version shows.
	Partial bool
	// Certain means that it was read from etcd.
	Certain bool
	// Doubted means that status.storedVersions does not list the version.
	Doubted bool
}

// FullestVersion returns a served version that shows all that any other does, or "". Listing that one is enough.
func (s Server) FullestVersion() string {
	if s.ConvertsByWebhook() {
		return ""
	}
	for _, version := range s.ServedVersions() {
		// A null that is pruned is no loss, but a release may give a default in its place.
		showsMore := func(other string) bool {
			return s.MayDrop(other, version) || !s.Schemas.Same(other, version) && s.allowsNulls(other)
		}
		if !slices.ContainsFunc(s.ServedVersions(), showsMore) {
			return version
		}
	}
	return ""
}

func (s Server) allowsNulls(version string) bool {
	schema, err := s.schema(version)
	if err != nil {
		return true
	}
	nullable := false
	visitor := structuralschema.Visitor{Structural: func(field *structuralschema.Structural) (changed bool) {
		nullable = nullable || field.Nullable
		return false
	}}
	visitor.Visit(schema.structural)
	return nullable
}

// AddViews adds to an object, as its FullestVersion shows it, what each other served version would show.
func (s Server) AddViews(ctx context.Context, object Object, fullest string) (err error) {
	for _, version := range s.ServedVersions() {
		if object[version] == nil && err == nil {
			object[version], err = s.Through(ctx, object[fullest], version)
		}
	}
	return err
}

// StoredForms returns the form in etcd, or else every form that would explain what the API shows.
// With doubt, that includes the versions that status.storedVersions leaves out.
func (s Server) StoredForms(object Object, doubt bool) []StoredForm {
	if stored := object[InEtcd]; stored != nil && VersionOf(stored) != "" {
		return []StoredForm{{Version: VersionOf(stored), Content: stored, Certain: true}}
	}
	listed := append(s.OldStoredVersions(), s.Storage().Name)
	var forms []StoredForm
	for _, version := range s.VersionNames() {
		if form, possible := s.formIn(object, version); possible {
			form.Doubted = !slices.Contains(listed, version)
			forms = append(forms, form)
		}
	}
	believed := slices.DeleteFunc(slices.Clone(forms), func(form StoredForm) bool { return form.Doubted })
	if doubt || len(believed) == 0 { // The object itself can show that the list is wrong.
		return forms
	}
	return believed
}

func (s Server) formIn(object Object, version string) (_ StoredForm, possible bool) {
	if s.ConvertsByWebhook() {
		return StoredForm{Version: version, Content: object[version], Partial: object[version] == nil}, true
	}
	// Each served version shows the stored value, less the fields that it lacks.
	form := StoredForm{
		Version: version,
		Content: &unstructured.Unstructured{Object: map[string]any{}},
		Partial: true,
	}
	for _, served := range s.ServedVersions() {
		merge(form.Content.Object, object[served].DeepCopy().Object)
		form.Partial = form.Partial && s.MayDrop(version, served)
	}
	form.Content.SetAPIVersion(s.Spec.Group + "/" + version)
	schema, err := s.schema(version)
	if err != nil {
		return form, true
	}
	unknown, err := schema.coerce(form.Content, true)
	return form, err == nil && len(unknown) == 0
}

// merge adds to into, which it may change, the fields that only from has. Both are prunings of one value.
func merge(into, from any) any {
	switch members := into.(type) {
	case nil:
		return from
	case map[string]any:
		others, _ := from.(map[string]any)
		for key, other := range others {
			members[key] = merge(members[key], other)
		}
	case []any:
		others, _ := from.([]any)
		for i := range min(len(members), len(others)) {
			members[i] = merge(members[i], others[i])
		}
	}
	return into
}
