package etcd

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// Object is a stored object without its contents.
type Object struct {
	// Name is "namespace/name" or "name".
	Name     string
	Revision int64
	Form     Form
}

// ScanObjects calls each for every object in a resource's directory. Among the namespaces, "" stands for all.
func (d Decoder) ScanObjects(
	ctx context.Context, source Source, resource schema.GroupResource, dir string, namespaces []string, each func(Object),
) error {
	for _, namespace := range namespaces {
		err := source.Scan(ctx, path.Join(dir, namespace)+"/", func(value Value) {
			each(Object{
				Name:     value.Path[len(dir):],
				Revision: value.Revision,
				Form:     d.FormOf(ctx, resource, value),
			})
		})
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
	layout := NewLayout()
	unseen := slices.Clone(known)
	err := source.Scan(ctx, "", func(value Value) {
		holds := func(dir string) bool { return strings.HasPrefix(value.Path, dir) }
		unseen = slices.DeleteFunc(unseen, holds)
		if slices.ContainsFunc(dirs, holds) {
			return
		}
		resource, _ := layout.ResourceOf(value.Path)
		covered := d.File != nil && d.File.Covers(resource)
		if !covered && !keyconfig.IsEncrypted(value.Data) {
			return
		}
		form := d.FormOf(ctx, resource, value)
		at := slices.IndexFunc(groups, func(group Group) bool { return group.Resource == resource && group.Form == form })
		if at < 0 {
			at = len(groups)
			groups = append(groups, Group{Resource: resource, Form: form})
		}
		groups[at].Keys = append(groups[at].Keys, d.Prefix+value.Path)
	})
	if err == nil && len(unseen) > 0 {
		err = fmt.Errorf("the scan did not come across %s%s, which is known to be there", d.Prefix, unseen[0])
	}
	return groups, err
}
