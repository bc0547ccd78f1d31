// Package backup keeps the originals of objects that a write is about to take something from.
package backup

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// Original is one whole object.
type Original struct {
	Resource schema.GroupVersionResource
	Name     types.NamespacedName
	JSON     []byte
}

// Dir saves each original in a file that only its owner can read. It makes nothing before the first.
type Dir string

// Location returns the folder.
func (d Dir) Location() string { return string(d) }

// Save returns once the file is on disk. Its name has a digest of its contents, so no original replaces another.
func (d Dir) Save(_ context.Context, o Original) error {
	relative := path.Join(o.Resource.GroupResource().String(), o.Name.Namespace, o.Name.Name, fmt.Sprintf("%s-%.6x.json", o.Resource.Version, sha256.Sum256(o.JSON)))
	if !filepath.IsLocal(relative) {
		return fmt.Errorf("%q cannot be the name of a file", relative)
	}
	name := filepath.Join(string(d), relative)
	if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(name), ".saving-*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(o.JSON)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), name); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(name))
	if err != nil {
		return err
	}
	_ = dir.Sync() // Windows cannot sync a folder.
	return dir.Close()
}
