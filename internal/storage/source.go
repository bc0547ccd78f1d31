// Package storage reads what kube-apiserver has stored, and tells under which key and
// in which version. It needs no API server, and never writes.
package storage

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/encryption"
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

// KeyPrefix returns the Prefix of a Source, from the value of --etcd-prefix.
func KeyPrefix(flag string) string {
	return strings.TrimSuffix(path.Join("/", cmp.Or(flag, defaultPrefix)), "/") + "/"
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
		if !bytes.HasPrefix(v.Data, []byte(encryption.Prefix)) && (d.File == nil || !d.File.Covers(resource)) {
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
