//go:build unix

package rotate

import (
	"context"
	"io/fs"
	"os"
	"os/exec"
	"syscall"
)

// shell holds the lock for as long as it runs, even if this process is killed. What it starts, such as a server, does not get it.
func shell(ctx context.Context, command string, lock *os.File) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", `eval "set --; $1" 3>&-; exit`, "sh", command)
	cmd.ExtraFiles = []*os.File{lock}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	return cmd
}

func openToOthers(mode fs.FileMode) bool { return mode&0o006 != 0 }
