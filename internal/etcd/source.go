// Package etcd reads what kube-apiserver has stored, and tells under which key and
// in which version. It needs no API server, and never writes.
package etcd

import (
	"cmp"
	"context"
	"path"
	"strings"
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

// History is a Source that has earlier revisions too, as a snapshot has until etcd is compacted.
type History interface {
	// ScanHistory is Scan for all values, and calls earlier for each revision that has been replaced or deleted.
	ScanHistory(ctx context.Context, each, earlier func(Value)) error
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
