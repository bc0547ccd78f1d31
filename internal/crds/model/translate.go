package model

import (
	"path"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// Translator moves the managedFields entries of one object to another version. A migration
// writes what it returns, and a check of a release asks it what a migration would do.
type Translator struct {
	CRD     *Definition
	Schemas Schemas
	// Version is the one to which entries move.
	Version string
	// Converted returns the object in Version, and Original in the served version that an entry names.
	// Both return JSON. They are called only behind a conversion webhook, and Original only if a field has moved.
	Converted func() ([]byte, error)
	Original  func(version string) ([]byte, error)
}

// Translation is one managedFields entry, with the paths that it owns in another version.
type Translation struct {
	Entry metav1.ManagedFieldsEntry
	// Unfollowed has the paths that the conversion webhook has moved to a place that is not known.
	Unfollowed []string
	// Lacking has the paths for which the version has no place. Entry does not own them.
	Lacking []string
}

// Translate moves one entry.
func (t Translator) Translate(entry metav1.ManagedFieldsEntry) (Translation, error) {
	var translation Translation
	if t.CRD.ConvertsByWebhook() {
		fields, unfollowed, err := t.throughWebhook(entry)
		if err != nil {
			return Translation{}, err
		}
		entry.FieldsV1 = fields
		translation.Unfollowed = unfollowed
	}
	owned := Owned(entry)
	lacking, err := t.Schemas.Lacking(t.Version, owned)
	if err != nil {
		return Translation{}, err
	}
	if !lacking.Empty() {
		raw, err := owned.Difference(lacking).ToJSON()
		if err != nil {
			return Translation{}, err
		}
		entry.FieldsV1 = metav1.NewFieldsV1(string(raw))
		translation.Lacking = leafNames(lacking)
	}
	entry.APIVersion = t.CRD.Resource(t.Version).GroupVersion().String()
	translation.Entry = entry
	return translation, nil
}

// throughWebhook returns the paths that an entry's fields have after conversion.
func (t Translator) throughWebhook(entry metav1.ManagedFieldsEntry) (_ *metav1.FieldsV1, unfollowed []string, _ error) {
	converted, err := t.Converted()
	if err != nil {
		return nil, nil, err
	}
	fields, absent, err := ConvertOwnership(entry.FieldsV1, nil, converted)
	if err != nil || len(absent) == 0 {
		return fields, nil, err
	}
	version := path.Base(entry.APIVersion)
	if !t.CRD.Serves(version) {
		// No request shows where the fields were. Between equal schemas, they are taken not to have moved.
		if t.CRD.Has(version) && t.Schemas.Same(version, t.Version) {
			return fields, nil, nil
		}
		return fields, absent, nil
	}
	original, err := t.Original(version)
	if err != nil {
		return nil, nil, err
	}
	return ConvertOwnership(entry.FieldsV1, original, converted)
}

func leafNames(paths *fieldpath.Set) []string {
	var names []string
	for leaf := range paths.Leaves().All() {
		names = append(names, strings.TrimPrefix(leaf.String(), "."))
	}
	return names
}
