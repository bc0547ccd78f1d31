package snapshot

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/svm-controller/svm-controller/internal/etcd"
)

// database returns a member's db file with a history of "key=value" puts and "key" deletions.
func database(t *testing.T, history ...string) []byte {
	t.Helper()
	name := filepath.Join(t.TempDir(), "db")
	db, err := bolt.Open(name, 0o600, &bolt.Options{NoSync: true})
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	var file bytes.Buffer
	err = db.Update(func(tx *bolt.Tx) error {
		bucket, err := tx.CreateBucket([]byte("key"))
		for i := 0; err == nil && i < len(history); i++ {
			key, value, isPut := strings.Cut(history[i], "=")
			revision := append(binary.BigEndian.AppendUint64(nil, uint64(i+1)), "_\x00\x00\x00\x00\x00\x00\x00\x00"...)
			if !isPut {
				revision = append(revision, 't')
			}
			record, _ := proto.Marshal(&mvccpb.KeyValue{Key: []byte(key), Value: []byte(value), ModRevision: int64(i + 1)})
			err = bucket.Put(revision, record)
		}
		return err
	})
	if err == nil {
		err = db.View(func(tx *bolt.Tx) error { _, err := tx.WriteTo(&file); return err })
	}
	if err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

func withHash(db []byte) []byte {
	sum := sha256.Sum256(db)
	return slices.Concat(db, sum[:])
}

func zipped(files ...[]byte) []byte {
	var out bytes.Buffer
	archive := zip.NewWriter(&out)
	for i, file := range files {
		entry, _ := archive.Create(fmt.Sprint("../on-demand-", i))
		_, _ = entry.Write(file)
	}
	_ = archive.Close()
	return out.Bytes()
}

func scanFile(t *testing.T, content []byte) (found []string, err error) {
	t.Helper()
	name := filepath.Join(t.TempDir(), "snapshot")
	if err := os.WriteFile(name, content, 0o400); err != nil {
		t.Fatal(err)
	}
	snapshot, err := Open(t.Context(), name, "registry/")
	if err != nil {
		return nil, err
	}
	defer snapshot.Close()
	err = snapshot.Scan(t.Context(), "", func(v etcd.Value) { found = append(found, fmt.Sprintf("%s=%s@%d", v.Path, v.Data, v.Revision)) })
	slices.Sort(found)
	return found, err
}

func TestOnlyTheLatestRevisionOfALiveKeyCounts(t *testing.T) {
	db := database(t, "/registry/a=old", "/registry/deleted=x", "/registry/again=first", "/registry/again", "/registry/a=new",
		"/registry/deleted", "/registry/again=second", "/registry-other/a=x", "compact_rev_key=3")
	temporary := t.TempDir()
	t.Setenv("TMPDIR", temporary)
	for name, content := range map[string][]byte{"member": db, "snapshot": withHash(db), "zip": zipped([]byte("notes"), withHash(db))} {
		found, err := scanFile(t, content)
		if diff := cmp.Diff([]string{"a=new@5", "again=second@7"}, found); diff != "" || err != nil {
			t.Errorf("%s: %v %s", name, err, diff)
		}
	}
	if left, _ := os.ReadDir(temporary); len(left) > 0 {
		t.Errorf("%s was left behind", left[0].Name())
	}
}

func manyPages(t *testing.T) []byte {
	var history []string
	for i := range 200 {
		history = append(history, fmt.Sprintf("/registry/%d=%s", i, strings.Repeat("x", 500)))
	}
	return database(t, history...)
}

func TestDamagedFilesAreRefused(t *testing.T) {
	db := manyPages(t)
	flipped := withHash(db)
	flipped[len(db)/2]++
	for _, test := range []struct {
		content []byte
		want    string
	}{
		{nil, "neither an etcd snapshot"},
		{[]byte("\x1f\x8b gzip"), "Unpack"},
		{[]byte("SQLite format 3\x00"), "Start kine"},
		{flipped, "SHA-256"},
		{zipped(flipped), "SHA-256"},
		{withHash(db)[:len(db)+1], "cut short"},
		{db[:len(db)/2&^511], "cut short"},
		{db[:len(db)/2&^511+32], "cut short"},
		{db[:512], "cut short"},
		{zipped(db)[:100], "cut short"},
		{zipped(db, db), "holds 2"},
		{zipped(), "holds 0"},
	} {
		if _, err := scanFile(t, test.content); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%d bytes: got %v, want %q", len(test.content), err, test.want)
		}
	}
}

// A member's db file has no hash, so damage shows only in its pages.
func TestADamagedPageNeverGivesAShortScan(t *testing.T) {
	db, page, refused := manyPages(t), os.Getpagesize(), 0
	random := rand.NewChaCha8([32]byte{})
	for at := 2 * page; at < len(db); at += page {
		for _, zeroed := range []bool{true, false} {
			damaged := slices.Clone(db)
			if clear(damaged[at : at+page]); !zeroed {
				_, _ = random.Read(damaged[at : at+page])
			}
			if found, err := scanFile(t, damaged); err != nil {
				refused++
			} else if len(found) != 200 {
				t.Errorf("page %d: %d values, and no error", at/page, len(found))
			}
		}
	}
	if refused == 0 {
		t.Error("no damage was noticed")
	}
}

// Each byte of a page's header and of its first entries is changed in turn.
func TestADamagedHeaderNeverGivesAShortScan(t *testing.T) {
	db, page := manyPages(t), os.Getpagesize()
	for _, at := range []int{pageWithFlag(t, db, leafPageFlag), pageWithFlag(t, db, branchPageFlag), 0, page} {
		for offset := range pageHeaderBytes + 2*pageElementBytes {
			for _, change := range []byte{1, 0xff} {
				damaged := slices.Clone(db)
				damaged[at+offset] += change
				if found, err := scanFile(t, damaged); err == nil && len(found) != 200 {
					t.Errorf("byte %d of page %d: %d values, and no error", offset, at/page, len(found))
				}
			}
		}
	}
}

func TestAPageThatPointsToItselfIsRefused(t *testing.T) {
	db := manyPages(t)
	at := pageWithFlag(t, db, branchPageFlag)
	copy(db[at+pageHeaderBytes+8:], db[at:at+8])
	for _, content := range [][]byte{db, withHash(db)} {
		if _, err := scanFile(t, content); err == nil || !strings.Contains(err.Error(), "used twice") {
			t.Errorf("got %v", err)
		}
	}
}

// pageWithFlag returns the offset of a page of that kind with several entries.
func pageWithFlag(t *testing.T, db []byte, flag uint16) int {
	t.Helper()
	for at := 0; at < len(db); at += os.Getpagesize() {
		if binary.NativeEndian.Uint16(db[at+8:]) == flag && binary.NativeEndian.Uint16(db[at+10:]) > 1 {
			return at
		}
	}
	t.Fatal("there is no such page")
	return 0
}
