package rotate

import (
	"context"
	"io/fs"
	"os"
	"os/exec"
	"syscall"
)

// shell does not get the lock, which Windows cannot hand to another process.
func shell(ctx context.Context, command string, _ *os.File) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "cmd")
	cmd.SysProcAttr = &syscall.SysProcAttr{CmdLine: `cmd /S /C "` + command + `"`}
	return cmd
}

// openToOthers is never true: on Windows, a mode says nothing about who has access.
func openToOthers(fs.FileMode) bool { return false }
