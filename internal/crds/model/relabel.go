package model

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// Standing says whether the version that a managedFields entry names is going to stay in the CRD.
type Standing int

const (
	// Lasting versions are served, and are not about to be trimmed.
	Lasting Standing = iota
	// Retiring versions are unserved or about to be trimmed, so a release may drop them.
	Retiring
	// Gone versions make every apply fail, and any other write erase all managedFields.
	Gone
)

// Standing judges an entry's apiVersion. trimming tells whether storedVersions is about to be trimmed.
func (d *Definition) Standing(apiVersion string, trimming bool) Standing {
	version, exists := d.Version(strings.TrimPrefix(apiVersion, d.Spec.Group+"/"))
	switch {
	case !exists:
		return Gone
	case version.Storage:
		return Lasting
	case !version.Served, trimming && slices.Contains(d.OldStoredVersions(), version.Name):
		return Retiring
	default:
		return Lasting
	}
}

// MovesByDefault reports whether a migration relabels the entries that name a version without being told to.
func (d *Definition) MovesByDefault(apiVersion string, trimming bool) bool {
	return d.Standing(apiVersion, trimming) != Lasting
}

// MergeEntries merges the managedFields entries that collide once they have been relabelled. A manager
// has one Update entry for each version, and the server would keep only the last of two.
func MergeEntries(entries []metav1.ManagedFieldsEntry) ([]metav1.ManagedFieldsEntry, error) {
	var merged []metav1.ManagedFieldsEntry
	for _, entry := range entries {
		at := slices.IndexFunc(merged, func(other metav1.ManagedFieldsEntry) bool { return sameManager(other, entry) })
		if at < 0 {
			merged = append(merged, entry)
			continue
		}
		twin := &merged[at]
		fields, err := union(twin.FieldsV1, entry.FieldsV1)
		if err != nil {
			return nil, fmt.Errorf("the managedFields entries of %q cannot be merged: %w", entry.Manager, err)
		}
		twin.FieldsV1 = fields
		if twin.Time == nil || twin.Time.Before(entry.Time) {
			twin.Time = entry.Time
		}
	}
	return merged, nil
}

func union(all ...*metav1.FieldsV1) (*metav1.FieldsV1, error) {
	merged := fieldpath.NewSet()
	for _, fields := range all {
		if fields == nil {
			continue
		}
		var set fieldpath.Set
		if err := set.FromJSON(bytes.NewReader(fields.GetRawBytes())); err != nil {
			return nil, err
		}
		merged = merged.Union(&set)
	}
	raw, err := merged.ToJSON()
	return metav1.NewFieldsV1(string(raw)), err
}
