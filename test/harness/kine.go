package harness

import (
	"context"
	"os/exec"
)

// Kine is a release of kine, which k3s has in place of etcd. Its value is the module file that pins it.
type Kine string

// Before 0.16.3, kine answers only ranges that are a prefix.
const (
	OldKine Kine = "kine/old.mod"
	NewKine Kine = "kine/go.mod"
)

func (k Kine) binary(ctx context.Context) (string, error) {
	return buildPinned(ctx, "kine", string(k), ".")
}

func (k Kine) command(ctx context.Context, address, data string) (*exec.Cmd, error) {
	binary, err := k.binary(ctx)
	return exec.Command(binary, "-listen-address="+address, "-database="+data), err
}
