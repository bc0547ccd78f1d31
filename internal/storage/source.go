// Package storage reads what kube-apiserver has stored, and tells under which key and
// in which version. It needs no API server, and never writes.
package storage

import (
	"bytes"
	"context"
	"path"
	"slices"
	"strings"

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
	// Scan calls each for every value below dir, which ends in a slash or is empty for all of them.
	Scan(ctx context.Context, dir string, each func(Value)) error
}

// ScanObjects calls each with the "namespace/name" or "name" of every object in a
// resource's directory. Among the namespaces, "" stands for all.
func ScanObjects(ctx context.Context, source Source, dir string, namespaces []string, each func(name string, revision int64, form Form)) error {
	for _, namespace := range namespaces {
		err := source.Scan(ctx, path.Join(dir, namespace)+"/", func(v Value) { each(v.Path[len(dir):], v.Revision, FormOf(v.Data)) })
		if err != nil {
			return err
		}
	}
	return nil
}

// EncryptedOutside returns the paths of the encrypted values outside some directories, by key.
// It finds other resources, and what no API serves.
func EncryptedOutside(ctx context.Context, source Source, dirs []string) (map[encryption.Key][]string, error) {
	found := map[encryption.Key][]string{}
	return found, source.Scan(ctx, "", func(v Value) {
		rest, encrypted := bytes.CutPrefix(v.Data, []byte(encryption.Prefix))
		if encrypted && !slices.ContainsFunc(dirs, func(dir string) bool { return dir != "" && strings.HasPrefix(v.Path, dir) }) {
			key := keyOf(rest)
			found[key] = append(found[key], v.Path)
		}
	})
}
