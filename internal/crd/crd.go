// Package crd does the bookkeeping of a custom resource's migration: when its
// definition has settled, which managedFields must move, and trimming storedVersions.
package crd

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/svm-controller/svm-controller/internal/apierror"
	"github.com/svm-controller/svm-controller/internal/metaclient"
)

const plural = "customresourcedefinitions"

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
	return without(d.Status.StoredVersions, d.Storage().Name)
}

// ConvertsByWebhook tells whether field paths may differ between versions.
func (d *Definition) ConvertsByWebhook() bool {
	return d.Spec.Conversion.Strategy == apiextensionsv1.WebhookConverter
}
