package rotate

import (
	"context"
	"io/fs"
	"os"
	"os/exec"
	"syscall"
)

// A new file takes its access rights from its folder.
func copyOwner(*os.File, fs.FileInfo) error { return nil }

// A folder cannot be synced.
func syncDir(string) error { return nil }

// A lock cannot be handed to another process.
func tryLock(*os.File) bool { return true }

func shell(ctx context.Context, command string, _ *os.File) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "cmd")
	cmd.SysProcAttr = &syscall.SysProcAttr{CmdLine: `cmd /S /C "` + command + `"`}
	return cmd
}

// A mode says nothing about who has access.
func openToOthers(fs.FileMode) bool { return false }
