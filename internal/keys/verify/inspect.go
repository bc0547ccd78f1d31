package verify

import (
	"context"
	"fmt"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/etcd"
	"github.com/svm-controller/svm-controller/internal/etcd/snapshot"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// Snapshot names a snapshot file, if Path is set.
type Snapshot struct {
	Path string
	// Prefix is kube-apiserver's --etcd-prefix.
	Prefix string
}

// InspectOptions say what to read: Snapshot, or else Etcd.
type InspectOptions struct {
	Etcd     etcd.Reader
	Snapshot Snapshot
	// File is nil if nothing is to be decrypted.
	File *keyconfig.Config
	// UseKMS allows calls to the file's KMS plugins.
	UseKMS bool
}

// Inspection is what Inspect found.
type Inspection struct {
	assurance.Contents
	// Warnings say what was not seen.
	Warnings []string
}

// Inspect says what etcd or a snapshot holds, and whether it can be read. It needs no API server.
func Inspect(ctx context.Context, options InspectOptions) (Inspection, error) {
	ctx, disconnect := context.WithCancel(ctx)
	defer disconnect()
	file := options.File
	var plugins keyconfig.Plugins
	if options.UseKMS && file != nil {
		file, plugins = file.WithKMS(ctx)
	}
	summary, warnings, err := ReadStored(ctx, options.Etcd, options.Snapshot, file)
	if err != nil {
		return Inspection{}, err
	}
	if err := plugins.Err(); err != nil {
		warnings = append(warnings, err.Error())
	}
	if file != nil && file.UnknownFields() != nil {
		warnings = append(warnings, "The file was read as kube-apiserver 1.30 reads it: "+file.UnknownFields().Error())
	}
	return Inspection{Contents: assurance.JudgeContents(summary, file), Warnings: warnings}, nil
}

// ReadStored reads a snapshot or, without one, etcd. Finding nothing is an error.
func ReadStored(
	ctx context.Context, reader etcd.Reader, saved Snapshot, file *keyconfig.Config,
) (summary etcd.Summary, warnings []string, err error) {
	if saved.Path != "" {
		summary, warnings, err = saved.summarize(ctx, file)
		if err != nil && ctx.Err() == nil {
			err = verdict.InputError{Err: err}
		}
	} else {
		summary, err = etcd.Summarize(ctx, reader, file)
	}
	if err == nil && len(summary.Sets) == 0 {
		err = fmt.Errorf("nothing is stored under %s: give kube-apiserver's --etcd-prefix", summary.Prefix)
	}
	return summary, warnings, err
}

func (s Snapshot) summarize(ctx context.Context, file *keyconfig.Config) (summary etcd.Summary, warnings []string, err error) {
	source, err := snapshot.Open(ctx, s.Path, s.Prefix)
	if err != nil {
		return etcd.Summary{}, nil, err
	}
	defer source.Close()
	if !source.Hashed {
		warnings = []string{"The file has no hash to check, as a member's db file has none. Such a file can lack the member's last writes."}
	}
	summary, err = etcd.Summarize(ctx, source, file)
	return summary, warnings, err
}
