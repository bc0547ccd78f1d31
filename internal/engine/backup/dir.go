// Package backup keeps the originals of objects that a write is about to take something from.
package backup

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path"
	"path/filepath"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/svm-controller/svm-controller/internal/safefile"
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
	file := fmt.Sprintf("%s-%.6x.json", o.Resource.Version, sha256.Sum256(o.JSON))
	relative := path.Join(o.Resource.GroupResource().String(), o.Name.Namespace, o.Name.Name, file)
	if !filepath.IsLocal(relative) {
		return fmt.Errorf("%q cannot be the name of a file", relative)
	}
	name := filepath.Join(string(d), relative)
	if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return err
	}
	return safefile.Write(name, o.JSON, safefile.Options{})
}
