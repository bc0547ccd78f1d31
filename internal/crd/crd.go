// Package crd does the bookkeeping of a custom resource's migration: when its
// definition has settled, which managedFields must move, and trimming storedVersions.
package crd

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/url"
	"slices"
	"strings"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/svm-controller/svm-controller/internal/apierror"
	"github.com/svm-controller/svm-controller/internal/metaclient"
)

const plural = "customresourcedefinitions"

// ErrChanged says that a CRD's spec is no longer the one that was migrated to.
var ErrChanged = errors.New("the CRD has changed")

// Definition is a CRD without its schemas.
type Definition struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		Group      string    `json:"group"`
		Versions   []Version `json:"versions"`
		Conversion struct {
			Strategy apiextensionsv1.ConversionStrategyType `json:"strategy"`
		} `json:"conversion"`
	} `json:"spec"`
	Status storedVersions `json:"status"`

	// ReadAt is the server's clock when it sent this, or zero.
	ReadAt time.Time `json:"-"`
}

// Version is one entry of spec.versions.
type Version struct {
	Name    string `json:"name"`
	Served  bool   `json:"served"`
	Storage bool   `json:"storage"`
}

type storedVersions struct {
	StoredVersions []string `json:"storedVersions"`
}

// Get returns a resource's CRD, or nil if it has none.
func Get(ctx context.Context, client *metaclient.Client, resource schema.GroupResource) (*Definition, error) {
	if !strings.Contains(resource.Group, ".") {
		return nil, nil // A CRD's group has a dot.
	}
	name := resource.String()
	reply, err := client.Do(ctx, metaclient.Request{Path: path(name), Accept: metaclient.AcceptJSON})
	if apierror.IsGone(err, plural, name) || apierrors.IsForbidden(err) && isBuiltIn(resource.Group) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	definition := &Definition{ReadAt: reply.Date}
	if err := json.Unmarshal(reply.Body, definition); err != nil {
		return nil, err
	}
	definition.Metadata.Annotations = nil // One of them can hold all the schemas again.
	return definition, nil
}

func isBuiltIn(group string) bool {
	return scheme.Scheme.IsGroupRegistered(group) || group == apiextensionsv1.GroupName || group == "apiregistration.k8s.io"
}

func path(name string) string { return "/apis/apiextensions.k8s.io/v1/" + plural + "/" + name }

// Storage returns the version in which objects are written to etcd.
func (d *Definition) Storage() Version {
	if i := slices.IndexFunc(d.Spec.Versions, func(v Version) bool { return v.Storage }); i >= 0 {
		return d.Spec.Versions[i]
	}
	return Version{}
}

// Version returns the version of that name, if the CRD still has it.
func (d *Definition) Version(name string) (Version, bool) {
	if i := slices.IndexFunc(d.Spec.Versions, func(v Version) bool { return v.Name == name }); i >= 0 {
		return d.Spec.Versions[i], true
	}
	return Version{}, false
}

// OldStoredVersions returns the versions that a trim would remove from status.storedVersions.
func (d *Definition) OldStoredVersions() []string {
	return slices.DeleteFunc(slices.Clone(d.Status.StoredVersions), func(name string) bool { return name == d.Storage().Name })
}

// ConvertsByWebhook tells whether field paths may differ between versions.
func (d *Definition) ConvertsByWebhook() bool {
	return d.Spec.Conversion.Strategy == apiextensionsv1.WebhookConverter
}

// SameSpec reports whether other is the same CRD at the same generation. The
// storage version cannot tell that, since it may have moved away and back.
func (d *Definition) SameSpec(other *Definition) bool {
	return d != nil && other != nil && d.Metadata.UID == other.Metadata.UID && d.Metadata.Generation == other.Metadata.Generation
}

// Unsettled returns how much longer an API server may store objects by an
// earlier spec. The caller has known this generation for knownFor.
func (d *Definition) Unsettled(period, knownFor time.Duration) time.Duration {
	if d.Metadata.Generation == 1 && len(d.OldStoredVersions()) == 0 {
		return 0 // There was no earlier spec.
	}
	return max(period-max(knownFor, d.specAge()), 0)
}

// specAge returns a lower bound for the age of the spec, which is 0 when managedFields cannot tell.
func (d *Definition) specAge() time.Duration {
	changed, versionsOwned := d.Metadata.CreationTimestamp.Time, false
	for _, entry := range d.Metadata.ManagedFields {
		if entry.FieldsV1 == nil || !bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:spec"`)) {
			continue
		}
		if entry.Time == nil {
			return 0
		}
		versionsOwned = versionsOwned || bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:versions"`))
		if entry.Time.After(changed) {
			changed = entry.Time.Time
		}
	}
	if !versionsOwned || d.ReadAt.IsZero() {
		return 0
	}
	return d.ReadAt.Sub(changed) - time.Second // Both times are rounded down.
}

// Trim leaves only the storage version in status.storedVersions. The server
// accepts any value there, so the patch applies only to the very CRD in d.
// If just its status or metadata has changed since, that is read and tried again.
func (d *Definition) Trim(ctx context.Context, client *metaclient.Client, resource schema.GroupResource, fieldManager string) error {
	for current := d; ; {
		if len(current.OldStoredVersions()) == 0 {
			return nil
		}
		patch, err := json.Marshal(struct {
			Metadata metav1.ObjectMeta `json:"metadata"`
			Status   storedVersions    `json:"status"`
		}{
			metav1.ObjectMeta{UID: current.Metadata.UID, ResourceVersion: current.Metadata.ResourceVersion},
			storedVersions{[]string{d.Storage().Name}},
		})
		if err != nil {
			return err
		}
		_, patchErr := client.Do(ctx, metaclient.Request{
			Path: path(d.Metadata.Name) + "/status", Query: url.Values{"fieldManager": {fieldManager}},
			Accept: metaclient.AcceptMetadata, PatchType: types.MergePatchType, Patch: patch,
		})
		if !apierrors.IsConflict(patchErr) && !apierrors.IsNotFound(patchErr) {
			return patchErr
		}
		tried := current.Metadata.ResourceVersion
		switch current, err = Get(ctx, client, resource); {
		case err != nil:
			return err
		case !d.SameSpec(current):
			return ErrChanged
		case current.Metadata.ResourceVersion == tried:
			return patchErr
		}
	}
}
