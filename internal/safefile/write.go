// Package safefile writes a file so that no crash leaves half of it, and locks one against other processes.
package safefile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

const ownerOnly = 0o600

// Options adjust Write. The zero value gives a file that only its owner can read.
type Options struct {
	// Like is the file whose mode and owner the new one gets.
	Like fs.FileInfo
	// Staging is the path, in the same folder, that has the data until it is complete. By default it is a new, random
	// one. A caller that holds a lock can name a fixed one, so that what a kill leaves there goes with the next write.
	Staging string
}

// Write replaces the file at path in one step. Once it has returned nil, the file lasts through a loss of power.
func Write(path string, data []byte, options Options) error {
	dir := filepath.Dir(path)
	staged, err := createStaged(dir, options.Staging)
	if err != nil {
		return err
	}
	if err := fill(staged, data, options.Like); err != nil {
		return err
	}
	if err := os.Rename(staged.Name(), path); err != nil {
		_ = os.Remove(staged.Name())
		return err
	}
	return syncDir(dir)
}

// WriteNew writes a file that only its owner can read, and returns its path. dir and pattern are as for os.CreateTemp.
func WriteNew(dir, pattern string, data []byte) (string, error) {
	file, err := os.CreateTemp(dir, pattern)
	if err != nil {
		return "", err
	}
	if err := fill(file, data, nil); err != nil {
		return "", err
	}
	return file.Name(), nil
}

func createStaged(dir, path string) (*os.File, error) {
	if path == "" {
		return os.CreateTemp(dir, ".saving-*")
	}
	_ = os.Remove(path) // If it stays, O_EXCL says so.
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, ownerOnly)
}

// fill writes a new file to the disk and closes it. It removes a file that it could not complete.
func fill(file *os.File, data []byte, like fs.FileInfo) error {
	_, err := file.Write(data)
	if err == nil && like != nil {
		err = errors.Join(copyOwner(file, like), file.Chmod(like.Mode()))
	}
	err = errors.Join(err, file.Sync(), file.Close())
	if err != nil {
		_ = os.Remove(file.Name())
	}
	return err
}
