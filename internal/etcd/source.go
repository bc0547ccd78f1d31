// Package etcd reads what kube-apiserver has stored, and tells under which key and
// in which version. It needs no API server, and never writes.
package etcd

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// Value is the latest revision of one live key.
type Value struct {
	// Path is the key without the API server's prefix, such as secrets/default/token.
	Path     string
	Revision int64
	// Data is valid only until the function that it was passed to returns.
	Data []byte
}

// Source yields stored values.
type Source interface {
	// Scan calls each, in any order, for every value below dir, which ends in a slash or is empty for all of them.
	Scan(ctx context.Context, dir string, each func(Value)) error
	// Prefix returns what comes before a Value's Path in its etcd key.
	Prefix() string
}

// Reader is a Source that is a running etcd. Package live has the one that the programs use: through this
// interface, the engine does not have to link etcd's client.
type Reader interface {
	Source
	// At returns the value that a path had at a revision, or has now if that is 0.
	// It returns nil if there was none, or etcd lacks that revision.
	At(ctx context.Context, path string, revision int64) (*Value, error)
	// IsOverridden reports whether a path is kept in another etcd than the main one.
	IsOverridden(path string) bool
	// QuotaBytes returns the smallest quota among the etcd servers that answer, or 0 if none does.
	QuotaBytes(ctx context.Context) int64
}

// DefaultPrefix is the default of kube-apiserver's --etcd-prefix.
const DefaultPrefix = "/registry"

// KeyPrefix returns the Prefix of a Source, from the value of --etcd-prefix.
func KeyPrefix(flag string) string {
	return strings.TrimSuffix(path.Join("/", cmp.Or(flag, DefaultPrefix)), "/") + "/"
}

// Object is a stored object without its contents.
type Object struct {
	// Name is "namespace/name" or "name".
	Name     string
	Revision int64
	Form     Form
}

// ScanObjects calls each for every object in a resource's directory. Among the namespaces, "" stands for all.
func (d Decoder) ScanObjects(ctx context.Context, source Source, resource schema.GroupResource, dir string, namespaces []string, each func(Object)) error {
	for _, namespace := range namespaces {
		err := source.Scan(ctx, path.Join(dir, namespace)+"/", func(v Value) { each(Object{v.Path[len(dir):], v.Revision, d.FormOf(ctx, resource, v)}) })
		if err != nil {
			return err
		}
	}
	return nil
}

// Group is the values of one resource that are in one form.
type Group struct {
	Resource schema.GroupResource
	Form     Form
	// Keys are whole etcd keys, as etcdctl takes them.
	Keys []string
}

// ScanOutside returns the values outside some directories that are encrypted, or that File covers. It finds
// other resources, and what no API serves. The scan counts only if it comes across every directory in known.
func (d Decoder) ScanOutside(ctx context.Context, source Source, dirs, known []string) ([]Group, error) {
	var groups []Group
	layout, unseen := NewLayout(), slices.Clone(known)
	err := source.Scan(ctx, "", func(v Value) {
		holds := func(dir string) bool { return strings.HasPrefix(v.Path, dir) }
		if unseen = slices.DeleteFunc(unseen, holds); slices.ContainsFunc(dirs, holds) {
			return
		}
		resource, _ := layout.ResourceOf(v.Path)
		if !bytes.HasPrefix(v.Data, []byte(keyconfig.Prefix)) && (d.File == nil || !d.File.Covers(resource)) {
			return
		}
		form := d.FormOf(ctx, resource, v)
		at := slices.IndexFunc(groups, func(g Group) bool { return g.Resource == resource && g.Form == form })
		if at < 0 {
			at, groups = len(groups), append(groups, Group{Resource: resource, Form: form})
		}
		groups[at].Keys = append(groups[at].Keys, d.Prefix+v.Path)
	})
	if err == nil && len(unseen) > 0 {
		err = fmt.Errorf("the scan did not come across %s%s, which is known to be there", d.Prefix, unseen[0])
	}
	return groups, err
}
