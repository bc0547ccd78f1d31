package safefile

import (
	"errors"
	"os"
)

// ErrLocked means that the lock is held already.
var ErrLocked = errors.New("the file is locked")

// TryLock locks the file at path without waiting, and makes it if need be. Closing the result gives the lock up, and so
// does the end of the process. On Unix, a child process that inherits the result holds the lock too, until it ends.
func TryLock(path string) (*os.File, error) {
	// NFS gives an exclusive lock only on a file that is open for writing.
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, ownerOnly)
	if err != nil {
		return nil, err
	}
	if err := lock(file); err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}
