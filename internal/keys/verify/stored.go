package verify

import (
	"context"
	"fmt"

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

// ReadStored reads a snapshot or, without one, etcd. Finding nothing is an error.
func ReadStored(
	ctx context.Context, reader etcd.Reader, saved Snapshot, file *keyconfig.Config, spares ...etcd.Spare,
) (summary etcd.Summary, warnings []string, err error) {
	if saved.Path != "" {
		summary, warnings, err = saved.summarize(ctx, file, spares)
		if err != nil && ctx.Err() == nil {
			err = verdict.InputError{Err: err}
		}
	} else {
		summary, err = etcd.Summarize(ctx, reader, file, spares...)
	}
	if err == nil && len(summary.Sets) == 0 {
		err = fmt.Errorf("nothing is stored under %s: give kube-apiserver's --etcd-prefix", summary.Prefix)
	}
	return summary, warnings, err
}

func (s Snapshot) summarize(
	ctx context.Context, file *keyconfig.Config, spares []etcd.Spare,
) (summary etcd.Summary, warnings []string, err error) {
	source, err := snapshot.Open(ctx, s.Path, s.Prefix)
	if err != nil {
		return etcd.Summary{}, nil, err
	}
	defer source.Close()
	if !source.Hashed {
		warnings = []string{"The file has no hash to check, as a member's db file has none. Such a file can lack the member's last writes."}
	}
	summary, err = etcd.Summarize(ctx, source, file, spares...)
	return summary, warnings, err
}
