package rotate

import (
	"bytes"
	"crypto/aes"
	"encoding/base64"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage/value"
	aestransformer "k8s.io/apiserver/pkg/storage/value/encrypt/aes"

	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/keys/config/keyfile"
	"github.com/svm-controller/svm-controller/internal/safefile"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// filesWith returns the files of a rotation in a new folder.
func filesWith(t *testing.T, text []byte) *files {
	t.Helper()
	path := filepath.Join(t.TempDir(), "encryption.yaml")
	must(t, os.WriteFile(path, text, 0o600))
	opened, err := openFiles(path, true)
	must(t, err)
	t.Cleanup(opened.close)
	return opened
}

// The state is what the first release left when its second deploy command failed.
// The archive is that rotation's writing file, byte for byte, as that release kept it.
func TestTheFilesOfTheFirstReleaseOpen(t *testing.T) {
	const id = "20261231-qnyfmhug"
	saved := &files{path: filepath.Join("testdata", "format1.yaml")}
	s, err := saved.loadState()
	must(t, err)
	if s.ID != id || s.Released != writingFile || s.Deploying != writingFile || s.Servers.Processes != 1 {
		t.Errorf("ID %s, released %d, deploying %d, servers %v", s.ID, s.Released, s.Deploying, s.Servers)
	}
	if got := s.Sightings["1798678919.05"]; got != (sighting{File: readingFile}) {
		t.Errorf("the server was sighted as %+v", got)
	}

	text, err := os.ReadFile(saved.archivePath(s))
	must(t, err)
	if !bytes.Equal(text, s.Files[writingFile]) {
		t.Error("a resumed rotation would replace the archive with another text")
	}
	archive, err := keyfile.Parse(text)
	must(t, err)
	var opened []keyconfig.Key
	for _, match := range regexp.MustCompile(`name: "?([\w-]+)"?\s+secret: (\S+)`).FindAllStringSubmatch(string(text), -1) {
		stored := encrypted(t, match[1], match[2])
		plaintext, key, err := archive.Open(t.Context(), schema.GroupResource{Resource: "secrets"}, "", stored)
		if err == nil && string(plaintext) == "object" {
			opened = append(opened, key)
		}
	}
	if want := slices.Concat(s.newKeys(), s.oldKeys()); len(opened) != 2 || !slices.Equal(opened, want) {
		t.Errorf("the archive decrypts with %v, want %v", opened, want)
	}
}

// encrypted returns the word "object" as a server stores it under an aescbc key.
func encrypted(t *testing.T, name, secret string) []byte {
	t.Helper()
	decoded, err := base64.StdEncoding.DecodeString(secret)
	must(t, err)
	block, err := aes.NewCipher(decoded)
	must(t, err)
	ciphertext, err := aestransformer.NewCBCTransformer(block).TransformToStorage(t.Context(), []byte("object"), value.DefaultContext(""))
	must(t, err)
	return append([]byte("k8s:enc:aescbc:v1:"+name+":"), ciphertext...)
}

func TestOnlyARotationsOwnTextIsReplaced(t *testing.T) {
	s := &state{Files: testFiles(t)}
	edited := []byte(originalText + "# edited\n")
	for name, test := range map[string]struct {
		present, want []byte
		refusal       string
	}{
		"the file before": {present: s.Files[readingFile], want: s.Files[writingFile]},
		"a later file":    {present: s.Files[finalFile], want: s.Files[writingFile]},
		"an edited file":  {present: edited, want: edited, refusal: "was edited"},
	} {
		f := filesWith(t, test.present)
		must(t, os.Chmod(f.path, 0o640))
		err := f.replace(s, writingFile)
		got, readErr := f.read()
		must(t, readErr)
		info, statErr := os.Stat(f.path)
		must(t, statErr)
		if !refusedWith(err, test.refusal) || !bytes.Equal(got, test.want) || info.Mode() != 0o640 {
			t.Errorf("%s: mode %v, as wanted %t: %v", name, info.Mode(), bytes.Equal(got, test.want), err)
		}
	}
}

func TestWhenARotationIsResumed(t *testing.T) {
	texts := testFiles(t)
	for name, test := range map[string]struct {
		text    []byte
		saved   bool
		options Options
		refusal string
	}{
		"a new one":         {text: texts[originalFile]},
		"an unfinished one": {text: texts[readingFile], saved: true},
		"with its provider": {text: texts[readingFile], saved: true, options: Options{Provider: keyconfig.AESCBC}},
		"with another provider": {
			text:    texts[readingFile],
			saved:   true,
			options: Options{Provider: keyconfig.AESGCM},
			refusal: "finish it without --provider",
		},
		"the file was edited":    {text: []byte(originalText + "\n"), saved: true, refusal: "was edited"},
		"a key ID without a KMS": {text: texts[originalFile], options: Options{KMSKeyID: "2"}, refusal: "--kms-key-id"},
	} {
		r := &rotation{Options: test.options, files: filesWith(t, test.text), cluster: testCluster(nil)}
		if test.saved {
			must(t, r.files.saveState(&state{Format: stateFormat, ID: "saved", Files: texts}))
		}
		s, resumed, err := r.loadOrPlan()
		if !refusedWith(err, test.refusal) {
			t.Errorf("%s: got %v", name, err)
		}
		if err == nil && (resumed != test.saved || resumed != (s.ID == "saved")) {
			t.Errorf("%s: resumed is %t, with the ID %s", name, resumed, s.ID)
		}
	}
}

func TestEveryNameOfAFileLeadsToOneLock(t *testing.T) {
	first := filesWith(t, []byte(originalText))
	link := filepath.Join(t.TempDir(), "link.yaml")
	must(t, os.Symlink(first.path, link))
	if _, err := openFiles(link, true); !refusedWith(err, "is at work") {
		t.Errorf("a second rotation: %v", err)
	}
	if _, err := openFiles(link, false); err != nil {
		t.Errorf("a dry run: %v", err)
	}
}

func TestAnEarlierDeployCommandIsWaitedFor(t *testing.T) {
	f := filesWith(t, []byte(originalText))
	lock, err := safefile.TryLock(f.deployLockPath())
	must(t, err)
	synctest.Test(t, func(t *testing.T) {
		r := &rotation{files: f, cluster: testCluster(func(string) {})}
		if err := r.runDeployCommand(t.Context(), AddKey); !refusedWith(err, "holds a lock") {
			t.Errorf("a second deploy command: %v", err)
		}
		began := time.Now()
		time.AfterFunc(time.Minute, func() { _ = lock.Close() })
		must(t, r.awaitEarlierDeploy(t.Context()))
		if waited := time.Since(began); waited < time.Minute {
			t.Errorf("it waited for %v", waited)
		}
	})
}

func TestANewSecretIsNotLeftOpenToEveryone(t *testing.T) {
	for mode, want := range map[fs.FileMode]bool{0o600: false, 0o640: false, 0o644: true, 0o602: true} {
		if got := hasKind(exposure("encryption.yaml", mode), kindFileExposed); got != want {
			t.Errorf("%v: exposed is %t", mode, got)
		}
	}
}
