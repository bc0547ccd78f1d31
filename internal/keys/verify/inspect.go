package verify

import (
	"context"
	"errors"
	"slices"

	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/assurance/evidence"
	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/keys/config/keyfile"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// KeyFile is an EncryptionConfiguration, with its text for a merge.
type KeyFile struct {
	Name   string
	Text   []byte
	Config *keyconfig.Config
}

// NewKeyFile parses a file.
func NewKeyFile(name string, text []byte) (KeyFile, error) {
	config, err := keyfile.Parse(text)
	return KeyFile{Name: name, Text: text, Config: config}, err
}

// InspectOptions say what to read: Snapshot, or else Etcd.
type InspectOptions struct {
	Etcd     etcd.Reader
	Snapshot Snapshot
	// Files is empty if nothing is to be decrypted. The first is the one that the servers run, and the others add keys to it.
	Files []KeyFile
	// Beside are only searched for a missing key, unless MergedPath is set.
	Beside []KeyFile
	// MergedPath, if set, is where to write the first file with the keys that it lacks. The verdict is then about that file.
	MergedPath string
	// UseKMS allows calls to the files' KMS plugins.
	UseKMS bool
	// Connect is called only if values seem to be lost, to ask the API server about them. It may fail.
	Connect func() (*cluster.Clients, error)
	Clock   clock.PassiveClock
}

// Inspection is what Inspect found.
type Inspection struct {
	assurance.Contents
	// Elsewhere has the values that the first file cannot decrypt, and another can.
	Elsewhere []etcd.ValueSet
	// MergeHelps means that a merged file would read more than the one that was judged.
	MergeHelps bool
	// RewriteFirst has to be written under another key before two aescbc secrets of one name can change places.
	RewriteFirst []StoredObject
	Deletions    []Deletion
	// Warnings say what was not seen.
	Warnings []string
}

type inspector struct {
	InspectOptions
	spares   []etcd.Spare
	warnings []string
}

// Inspect says what etcd or a snapshot holds, and whether it can be read. It needs no API server.
func Inspect(ctx context.Context, options InspectOptions) (Inspection, error) {
	ctx, disconnect := context.WithCancel(ctx)
	defer disconnect()
	in := &inspector{InspectOptions: options}
	var file *keyconfig.Config
	for i, one := range slices.Concat(in.Files, in.Beside) {
		in.spares = append(in.spares, etcd.Spare{Name: one.Name, File: in.connected(ctx, one.Config, i < len(in.Files))})
	}
	if len(in.Files) > 0 {
		file = in.spares[0].File
		if unknown := file.UnknownFields(); unknown != nil {
			in.warn("The file was read as kube-apiserver 1.30 reads it: " + unknown.Error())
		}
	}
	read, err := in.read(ctx, file)
	if err != nil {
		return Inspection{}, err
	}
	result := Inspection{Elsewhere: slices.DeleteFunc(slices.Clone(read.Sets), func(set etcd.ValueSet) bool { return set.Found.In == "" })}
	if len(in.Files) > 1 || in.MergedPath != "" {
		merged, err := in.merge(ctx, read)
		switch {
		case err == nil:
			read = merged
		case in.MergedPath != "" || !errors.As(err, new(verdict.InputError)):
			return Inspection{}, err
		default:
			in.warn("Only the first file was judged: " + err.Error())
		}
	}
	result.Contents = assurance.JudgeContents(read.Summary, read.file)
	result.MergeHelps = len(read.needs(func(string) bool { return true })) > 0
	result.RewriteFirst = read.rewriteFirst()
	if in.Snapshot.Path == "" { // What a backup cannot read may have been written again since.
		result.Deletions = in.deletions(ctx, read.Summary)
	}
	result.Warnings = in.warnings
	return result, ctx.Err()
}

func (in *inspector) warn(warnings ...string) {
	for _, warning := range warnings {
		if !slices.Contains(in.warnings, warning) {
			in.warnings = append(in.warnings, warning)
		}
	}
}

// connected warns only of the plugins of a file that was given: an archive's may be long gone.
func (in *inspector) connected(ctx context.Context, file *keyconfig.Config, given bool) *keyconfig.Config {
	if !in.UseKMS {
		return file
	}
	file, plugins := file.WithKMS(ctx)
	if err := plugins.Err(); err != nil && given {
		in.warn(err.Error())
	}
	return file
}

// reading is what is stored, as a server with a file reads it.
type reading struct {
	etcd.Summary
	file *keyconfig.Config
}

func (in *inspector) read(ctx context.Context, file *keyconfig.Config) (reading, error) {
	summary, warnings, err := ReadStored(ctx, in.Etcd, in.Snapshot, file, in.spares...)
	in.warn(warnings...)
	return reading{Summary: summary, file: file}, err
}

// Census counts the objects of some resources under each key, through the API. It writes nothing.
func Census(ctx context.Context, clients *cluster.Clients, resources []catalog.Resource) (assurance.Census, error) {
	gatherer := evidence.New(clients, nil)
	scope, err := namedScope(ctx, gatherer, Options{Resources: resources})
	if err != nil {
		return assurance.Census{}, err
	}
	inventory, err := gatherer.Inventory(ctx, scope, func(catalog.Resource) {})
	if err != nil {
		return assurance.Census{}, err
	}
	return inventory.Census(), nil
}
