package model

import (
	"context"
	"encoding/json"
	"errors"
	"net/url"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
)

// ErrChanged says that a CRD's spec is no longer the one that was migrated to.
var ErrChanged = errors.New("the CRD has changed")

// NeedsTrim reports whether a migration that wrote every object has anything to record in the CRD's status.
func (d *Definition) NeedsTrim(fieldManager string) bool {
	return len(d.OldStoredVersions()) > 0 || d.TrimmedByOther(fieldManager) != ""
}

// Trim leaves only the storage version in status.storedVersions, and ends any doubt about that list. The server
// accepts any value there, so the patch applies only to the very CRD in d.
// If just its status or metadata has changed since, that is read and tried again.
func (d *Definition) Trim(
	ctx context.Context, client *metaclient.Client, resource schema.GroupResource, fieldManager string, now time.Time,
) error {
	current := d
	for current.NeedsTrim(fieldManager) {
		next := current.nextStatus(fieldManager, now)
		_, patchErr := client.Do(ctx, metaclient.Request{
			Path:      urlPath(d.Metadata.Name) + "/status",
			Query:     url.Values{"fieldManager": {fieldManager}},
			Accept:    metaclient.AcceptMetadata,
			PatchType: types.MergePatchType,
			Patch:     current.statusPatch(next),
		})
		if apierrors.IsForbidden(patchErr) && len(current.OldStoredVersions()) == 0 {
			return nil // The list is right already, and only stays in doubt.
		}
		onlyFilled := patchErr == nil && len(next.StoredVersions) > 1
		outdated := apierrors.IsConflict(patchErr) || apierrors.IsNotFound(patchErr)
		if !onlyFilled && !outdated {
			return patchErr
		}
		latest, err := Get(ctx, client, resource)
		switch {
		case err != nil:
			return err
		case !d.SameSpec(latest):
			return ErrChanged
		case latest.Metadata.ResourceVersion == current.Metadata.ResourceVersion:
			return patchErr
		}
		current = latest
	}
	return nil
}

// nextStatus returns the next patch of a trim. Only a change of its value takes a field from its
// owner, so a list that someone else has trimmed is filled first.
func (d *Definition) nextStatus(fieldManager string, now time.Time) status {
	if len(d.Status.StoredVersions) == 1 && d.TrimmedByOther(fieldManager) != "" {
		return status{StoredVersions: d.VersionNames()}
	}
	next := status{StoredVersions: []string{d.Storage().Name}}
	if !d.BuiltInMigrationRuns() {
		next.Conditions = d.conditionsWith(MigrationSucceeded, "the migration has succeeded, and the stored versions have been updated", now)
	}
	return next
}

func (d *Definition) statusPatch(next status) []byte {
	patch := struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Status   status            `json:"status"`
	}{
		Metadata: metav1.ObjectMeta{UID: d.Metadata.UID, ResourceVersion: d.Metadata.ResourceVersion},
		Status:   next,
	}
	text, _ := json.Marshal(patch) // It has nothing that cannot be encoded.
	return text
}

// SameSpec reports whether other is the same CRD at the same generation. The
// storage version cannot tell that, since it may have moved away and back.
func (d *Definition) SameSpec(other *Definition) bool {
	return d != nil && other != nil && d.Metadata.UID == other.Metadata.UID && d.Metadata.Generation == other.Metadata.Generation
}
