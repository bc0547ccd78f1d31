package safefile

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/windows"
)

// copyOwner has nothing to do: a new file takes its access rights from its folder.
func copyOwner(*os.File, fs.FileInfo) error { return nil }

// syncDir has nothing to do: Windows cannot sync a folder.
func syncDir(string) error { return nil }

func lock(file *os.File) error {
	const flags = windows.LOCKFILE_EXCLUSIVE_LOCK | windows.LOCKFILE_FAIL_IMMEDIATELY
	const lockedBytes = 1
	err := windows.LockFileEx(windows.Handle(file.Fd()), flags, 0, lockedBytes, 0, &windows.Overlapped{})
	if errors.Is(err, windows.ERROR_LOCK_VIOLATION) || errors.Is(err, windows.ERROR_IO_PENDING) {
		return ErrLocked
	}
	return err
}
