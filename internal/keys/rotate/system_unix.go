//go:build unix

package rotate

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"syscall"
)

func copyOwner(file *os.File, like fs.FileInfo) error {
	owner := like.Sys().(*syscall.Stat_t)
	return file.Chown(int(owner.Uid), int(owner.Gid))
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func tryLock(file *os.File) bool {
	return !errors.Is(syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK)
}

// shell holds the lock for as long as it runs, even if this process is killed. What it starts, such as a server, does not get it.
func shell(ctx context.Context, command string, lock *os.File) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", `eval "set --; $1" 3>&-; exit`, "sh", command)
	cmd.ExtraFiles = []*os.File{lock}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	return cmd
}

func openToOthers(mode fs.FileMode) bool { return mode&0o006 != 0 }
