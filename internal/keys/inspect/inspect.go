// Package inspect is the operation that says what etcd or a snapshot holds, and whether it can be read. It needs no API server.
package inspect

import (
	"context"
	"fmt"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/etcd"
	"github.com/svm-controller/svm-controller/internal/etcd/snapshot"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/migrate/selection"
)

// Snapshot names a snapshot file, if Path is set.
type Snapshot struct {
	Path string
	// Prefix is kube-apiserver's --etcd-prefix.
	Prefix string
}

// Options say what to read: Snapshot, or else Etcd.
type Options struct {
	Etcd     etcd.Reader
	Snapshot Snapshot
	// File is nil if nothing is to be decrypted.
	File *keyconfig.Config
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
	var plugins keyconfig.Plugins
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
func Read(ctx context.Context, reader etcd.Reader, saved Snapshot, file *keyconfig.Config) (summary etcd.Summary, warnings []string, err error) {
	if saved.Path != "" {
		summary, warnings, err = ofSnapshot(ctx, saved, file)
		if err != nil && ctx.Err() == nil {
			err = selection.InputError{Err: err}
		}
	} else {
		summary, err = etcd.Summarize(ctx, reader, file)
	}
	if err == nil && len(summary.Sets) == 0 {
		err = fmt.Errorf("nothing is stored under %s: give kube-apiserver's --etcd-prefix", summary.Prefix)
	}
	return summary, warnings, err
}

func ofSnapshot(ctx context.Context, saved Snapshot, file *keyconfig.Config) (summary etcd.Summary, warnings []string, err error) {
	source, err := snapshot.Open(ctx, saved.Path, saved.Prefix)
	if err != nil {
		return summary, nil, err
	}
	defer source.Close()
	if !source.Hashed {
		warnings = []string{"The file has no hash to check, as a member's db file has none. Such a file can lack the member's last writes."}
	}
	summary, err = etcd.Summarize(ctx, source, file)
	return summary, warnings, err
}
