// Package snapshot reads the file that etcdctl snapshot save writes, or a member's database.
package snapshot

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"os"
	"runtime/debug"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/svm-controller/svm-controller/internal/etcd"
)

const (
	// keyBucket has every revision of every key.
	keyBucket = "key"
	// A key of that bucket is a revision, with one more byte if it marks a deletion.
	revisionBytes = 17
	// A database is whole sectors long, and a snapshot has a SHA-256 after it.
	sectorBytes = 512
	lockTimeout = time.Second
	// maxDatabaseBytes is sixteen times the largest database that etcd recommends.
	maxDatabaseBytes = 128 << 30
)

var errDamaged = errors.New("it is damaged: its pages cannot be read")

// Snapshot is the etcd.Source that reads an etcd database file. It never writes to it.
type Snapshot struct {
	// Hashed means that the file ends in a hash, which fits. A member's db file has none.
	Hashed bool

	name, prefix string
	db           *bolt.DB
	cleanUp      func()
}

// Open opens the file of etcdctl snapshot save, a member's db file, or a zip with one of them in it.
func Open(ctx context.Context, name, prefix string) (*Snapshot, error) {
	s := &Snapshot{name: name, prefix: etcd.KeyPrefix(prefix)}
	file, cleanUp, err := openDatabase(ctx, name)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	s.cleanUp = cleanUp
	if err := s.guard(func() error { return s.open(ctx, file) }); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Snapshot) open(ctx context.Context, file *os.File) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	size := info.Size()
	if size > maxDatabaseBytes {
		return errors.New("it is larger than 128 GiB, so not an etcd database")
	}
	switch size % sectorBytes {
	case 0:
	case sha256.Size:
		s.Hashed = true
		size -= sha256.Size
		if err := checkHash(ctx, file, size); err != nil {
			return err
		}
	default:
		return fmt.Errorf("it is cut short: no etcd database has %d bytes", size)
	}
	s.db, err = bolt.Open(s.name, 0, &bolt.Options{
		ReadOnly: true,
		Timeout:  lockTimeout,
		OpenFile: func(string, int, os.FileMode) (*os.File, error) { return file, nil },
	})
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return errors.New("it is locked, so an etcd is running on it. " +
			"Read that with --etcd-servers, or take a snapshot with etcdctl snapshot save")
	case err != nil:
		return fmt.Errorf("it is cut short or damaged: %w", err)
	}
	return s.db.View(func(tx *bolt.Tx) error {
		if tx.Size() > size || tx.Size() < 0 {
			return fmt.Errorf("it is cut short: it has %d of %d bytes", size, tx.Size())
		}
		// Check the pages even if the hash fits: it may have been taken of a database that was already damaged.
		root := uint64(tx.Cursor().Bucket().Root())
		if err := checkPages(ctx, file, s.db.Info().PageSize, tx.Size(), root); err != nil {
			return err
		}
		if tx.Bucket([]byte(keyBucket)) == nil {
			return errors.New("it is a bbolt database, but not etcd's")
		}
		return nil
	})
}

func checkHash(ctx context.Context, file *os.File, size int64) error {
	hash := sha256.New()
	if err := copyUntilDone(ctx, hash, io.NewSectionReader(file, 0, size)); err != nil {
		return err
	}
	want := make([]byte, sha256.Size)
	if _, err := file.ReadAt(want, size); err != nil {
		return err
	}
	if !bytes.Equal(hash.Sum(nil), want) {
		return errors.New("it fails the SHA-256 at its end, so it is damaged or cut short")
	}
	return nil
}

// guard turns what bbolt does on a damaged page into an error. The panic's text could quote the file.
func (s *Snapshot) guard(read func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = errDamaged
		}
		if err != nil {
			err = fmt.Errorf("%s: %w", s.name, err)
		}
	}()
	return read()
}

// Close releases the file.
func (s *Snapshot) Close() error {
	defer s.cleanUp()
	if s.db == nil {
		return nil
	}
	return s.db.Close()
}

// Prefix returns what comes before a Value's Path in its etcd key.
func (s *Snapshot) Prefix() string { return s.prefix }

// Scan walks from the newest revision back, so the first that it meets of a key is the one that counts.
func (s *Snapshot) Scan(ctx context.Context, dir string, each func(etcd.Value)) error {
	return s.view(ctx, dir, each, func(etcd.Value) {})
}

// ScanHistory implements etcd.History. It does not see what compaction has left in the file's free pages.
func (s *Snapshot) ScanHistory(ctx context.Context, each, earlier func(etcd.Value)) error {
	return s.view(ctx, "", each, earlier)
}

func (s *Snapshot) view(ctx context.Context, dir string, each, earlier func(etcd.Value)) error {
	return s.guard(func() error {
		return s.db.View(func(tx *bolt.Tx) error {
			return s.scan(ctx, tx.Bucket([]byte(keyBucket)).Cursor(), dir, each, earlier)
		})
	})
}

func (s *Snapshot) scan(ctx context.Context, cursor *bolt.Cursor, dir string, each, earlier func(etcd.Value)) error {
	wanted := []byte(s.prefix + dir)
	seen := newKeySet()
	var later []byte
	var kv mvccpb.KeyValue
	for revision, record := cursor.Last(); revision != nil && ctx.Err() == nil; revision, record = cursor.Prev() {
		outOfOrder := later != nil && bytes.Compare(revision, later) >= 0
		if len(revision) < revisionBytes || outOfOrder {
			return errDamaged
		}
		if proto.Unmarshal(record, &kv) != nil || len(kv.Key) == 0 {
			return errDamaged
		}
		later = revision
		if !bytes.HasPrefix(kv.Key, wanted) {
			continue
		}
		isNewest := seen.add(kv.Key)
		isDeletion := len(revision) > revisionBytes
		value := etcd.Value{Path: string(kv.Key[len(s.prefix):]), Revision: kv.ModRevision, Data: kv.Value}
		switch {
		case isDeletion:
		case isNewest:
			each(value)
		default:
			earlier(value)
		}
	}
	return ctx.Err()
}

// keySet keeps 128 bits in place of each key, since a large snapshot has millions.
type keySet struct {
	seeds  [2]maphash.Seed
	hashes map[[2]uint64]struct{}
}

func newKeySet() keySet {
	return keySet{
		seeds:  [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()},
		hashes: map[[2]uint64]struct{}{},
	}
}

// add reports whether the key is new.
func (s keySet) add(key []byte) bool {
	hash := [2]uint64{maphash.Bytes(s.seeds[0], key), maphash.Bytes(s.seeds[1], key)}
	_, known := s.hashes[hash]
	s.hashes[hash] = struct{}{}
	return !known
}
