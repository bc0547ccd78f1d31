// Package inspect is the operation that says what etcd or a snapshot holds, and whether it can be read. It needs no API server.
package inspect

import (
	"context"
	"fmt"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/encryption"
	"github.com/svm-controller/svm-controller/internal/selection"
	"github.com/svm-controller/svm-controller/internal/storage"
)

// Options say what to read: Snapshot, under the prefix of Etcd, or else Etcd.
type Options struct {
	Etcd     storage.EtcdConfig
	Snapshot string
	// File is nil if nothing is to be decrypted.
	File *encryption.Config
	// UseKMS allows calls to the file's KMS plugins.
	UseKMS bool
}

// Result is what was found.
type Result struct {
	assurance.Contents
	// Warnings say what was not seen.
	Warnings []string
}

// Run reads what is stored, and judges it.
func Run(ctx context.Context, o Options) (Result, error) {
	ctx, disconnect := context.WithCancel(ctx)
	defer disconnect()
	var plugins encryption.Plugins
	if o.UseKMS && o.File != nil {
		o.File, plugins = o.File.WithKMS(ctx)
	}
	summary, warnings, err := Read(ctx, o.Etcd, o.Snapshot, o.File)
	if err != nil {
		return Result{}, err
	}
	if err := plugins.Err(); err != nil {
		warnings = append(warnings, err.Error())
	}
	if o.File != nil && o.File.UnknownFields() != nil {
		warnings = append(warnings, "The file was read as kube-apiserver 1.30 reads it: "+o.File.UnknownFields().Error())
	}
	return Result{assurance.JudgeContents(summary, o.File), warnings}, nil
}

// Read reads a snapshot or, without one, etcd. Finding nothing is an error.
func Read(ctx context.Context, etcd storage.EtcdConfig, snapshot string, file *encryption.Config) (summary storage.Summary, warnings []string, err error) {
	if snapshot != "" {
		summary, warnings, err = ofSnapshot(ctx, snapshot, etcd.Prefix, file)
		if err != nil && ctx.Err() == nil {
			err = selection.InputError{Err: err}
		}
	} else {
		summary, err = ofEtcd(ctx, etcd, file)
	}
	if err == nil && len(summary.Sets) == 0 {
		err = fmt.Errorf("nothing is stored under %s: give kube-apiserver's --etcd-prefix", summary.Prefix)
	}
	return summary, warnings, err
}

func ofSnapshot(ctx context.Context, name, prefix string, file *encryption.Config) (summary storage.Summary, warnings []string, err error) {
	snapshot, err := storage.OpenSnapshot(ctx, name, prefix)
	if err != nil {
		return summary, nil, err
	}
	defer snapshot.Close()
	if !snapshot.Hashed {
		warnings = []string{"The file has no hash to check, as a member's db file has none. Such a file can lack the member's last writes."}
	}
	summary, err = storage.Summarize(ctx, snapshot, file)
	return summary, warnings, err
}

func ofEtcd(ctx context.Context, config storage.EtcdConfig, file *encryption.Config) (storage.Summary, error) {
	etcd, err := storage.OpenEtcd(config)
	if err != nil {
		return storage.Summary{}, selection.InputError{Err: err}
	}
	defer etcd.Close()
	return storage.Summarize(ctx, etcd, file)
}
