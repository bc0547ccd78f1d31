package snapshot

import (
	"archive/zip"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
)

const (
	// maxUnzippedBytes is four times the largest database that etcd recommends.
	maxUnzippedBytes = 32 << 30
	// bbolt's magic number follows the header of the first page.
	boltMagic   = "\xed\xda\x0c\xed"
	boltMagicAt = pageHeaderBytes
)

// openDatabase returns the bbolt file that name is or holds, and the function that disposes of it.
func openDatabase(ctx context.Context, name string) (*os.File, func(), error) {
	info, err := os.Stat(name)
	if err != nil {
		return nil, nil, errors.Unwrap(err)
	}
	if !info.Mode().IsRegular() {
		return nil, nil, errors.New("not a file. In etcd's data folder, the database is member/snap/db")
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, nil, errors.Unwrap(err)
	}
	start := startOf(file)
	if isBolt(start) {
		return file, func() { _ = file.Close() }, nil
	}
	defer file.Close()
	switch {
	case bytes.HasPrefix(start, []byte("PK")):
		return unzip(ctx, file, info.Size())
	case bytes.HasPrefix(start, []byte("SQLite format")):
		return nil, nil, errors.New("an SQLite database, as kine keeps. Start kine on a copy, and read that with --etcd-servers")
	}
	return nil, nil, errors.New("neither an etcd snapshot, a member's db file nor a zip of one. Unpack any other archive first")
}

func startOf(in io.Reader) []byte {
	start := make([]byte, boltMagicAt+len(boltMagic))
	n, _ := io.ReadFull(in, start) // What cannot be read is not a database.
	return start[:n]
}

func isBolt(start []byte) bool {
	return len(start) > boltMagicAt && string(start[boltMagicAt:]) == boltMagic
}

func holdsDatabase(entry *zip.File) bool {
	in, err := entry.Open()
	if err != nil {
		return false
	}
	defer in.Close()
	return isBolt(startOf(in))
}

// unzip copies the one database in an archive to a temporary file, which only its owner can read.
func unzip(ctx context.Context, file *os.File, size int64) (*os.File, func(), error) {
	archive, err := zip.NewReader(file, size)
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) { // No name in it is used.
		return nil, nil, fmt.Errorf("it is cut short or damaged: %w", err)
	}
	var databases []*zip.File
	for _, entry := range archive.File {
		if holdsDatabase(entry) {
			databases = append(databases, entry)
		}
	}
	switch {
	case len(databases) != 1:
		return nil, nil, fmt.Errorf("the zip holds %d etcd snapshots, and must hold one", len(databases))
	case databases[0].UncompressedSize64 > maxUnzippedBytes:
		return nil, nil, errors.New("the snapshot in the zip is larger than 32 GiB. Unpack it first")
	}
	in, err := databases[0].Open()
	if err != nil {
		return nil, nil, err
	}
	defer in.Close()
	out, err := os.CreateTemp("", "kubectl-svm-*.db")
	if err != nil {
		return nil, nil, err
	}
	// Remove it while it is open, so that not even a kill leaves the cluster's data behind. Windows does not allow that.
	unlinked := os.Remove(out.Name()) == nil
	cleanUp := func() {
		_ = out.Close()
		if !unlinked {
			_ = os.Remove(out.Name())
		}
	}
	if err := copyUntilDone(ctx, out, in); err != nil {
		cleanUp()
		return nil, nil, fmt.Errorf("unpacking it to %s: %w", os.TempDir(), err)
	}
	return out, cleanUp, nil
}

func copyUntilDone(ctx context.Context, out io.Writer, in io.Reader) error {
	const step = 64 << 20
	for ctx.Err() == nil {
		_, err := io.CopyN(out, in, step)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}
