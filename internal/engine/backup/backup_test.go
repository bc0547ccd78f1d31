package backup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/verdict"
)

func widget(name, text string) Original {
	return Original{schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "widgets"}, types.NamespacedName{Namespace: "ns", Name: name}, []byte(text)}
}

func TestDirReplacesNothing(t *testing.T) {
	dir, name := filepath.Join(t.TempDir(), "new"), strings.Repeat("n", 253)
	for _, text := range []string{`{"a":1}`, `{"a":2}`, `{"a":1}`} {
		if err := Dir(dir).Save(t.Context(), widget(name, text)); err != nil {
			t.Fatal(err)
		}
	}
	var saved []string
	err := filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %s", path, info.Mode())
		}
		if text, err := os.ReadFile(path); err == nil {
			saved = append(saved, string(text))
		}
		return err
	})
	if slices.Sort(saved); err != nil || !slices.Equal(saved, []string{`{"a":1}`, `{"a":2}`}) {
		t.Errorf("saved %q: %v", saved, err)
	}
	if Dir(dir).Save(t.Context(), widget("../../../out", "{}")) == nil {
		t.Error("a name led out of the folder")
	}
}

type fakeClient struct {
	Client
	secrets *fakeSecrets
}

func (c fakeClient) Secrets(string) corev1client.SecretInterface { return c.secrets }

type fakeSecrets struct {
	corev1client.SecretInterface
	mu     sync.Mutex
	stored map[string][]byte
	last   *corev1.Secret
	err    error
}

func (f *fakeSecrets) Create(_ context.Context, secret *corev1.Secret, _ metav1.CreateOptions) (*corev1.Secret, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.err == nil {
		f.stored[secret.Name] = secret.Data["objects"]
		f.last = secret
	}
	return secret, f.err
}

func TestSecretsAreBoundedAndHoldEveryOriginal(t *testing.T) {
	client := &fakeSecrets{stored: map[string][]byte{}}
	secrets := &Secrets{Client: fakeClient{secrets: client}, ID: "0123456789", Clock: clock.RealClock{}}
	var want []string
	for i, size := range append(slices.Repeat([]int{20 << 10}, 60), 1400<<10, 0) {
		want = append(want, fmt.Sprintf(`{"n":%d,"text":%q}`, i, strings.Repeat("x", size)))
	}
	saveAll := func(wantErr error) {
		var all sync.WaitGroup
		for _, text := range want {
			all.Go(func() {
				if err := secrets.Save(t.Context(), widget("a", text+"\n")); !errors.Is(err, wantErr) {
					t.Errorf("error %v, want %v", err, wantErr)
				}
			})
		}
		all.Wait()
	}
	saveAll(nil)
	var joined strings.Builder
	for _, name := range slices.Sorted(maps.Keys(client.stored)) {
		if joined.Write(client.stored[name]); len(client.stored[name]) > chunkBytes {
			t.Errorf("%s holds %d bytes", name, len(client.stored[name]))
		}
	}
	if got := strings.Fields(joined.String()); !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		t.Errorf("%d of %d originals came back, or some were changed", len(got), len(want))
	}
	client.err = errors.New("refused")
	saveAll(client.err)
}

// Users' scripts find the originals by these names, as c73a039 wrote them. They must never be edited.
func TestOriginalsAreStoredAsReleased(t *testing.T) {
	original, dir := widget("one", `{"a": 1}`), t.TempDir()
	client := &fakeSecrets{stored: map[string][]byte{}}
	secrets := &Secrets{Client: fakeClient{secrets: client}, ID: "0123456789", Clock: clock.RealClock{}}
	if err := errors.Join(Dir(dir).Save(t.Context(), original), secrets.Save(t.Context(), original)); err != nil {
		t.Fatal(err)
	}
	if text, err := os.ReadFile(filepath.Join(dir, "widgets.example.com/ns/one/v1-f9d86028c6e0.json")); string(text) != `{"a": 1}` {
		t.Errorf("the file has %q: %v", text, err)
	}
	secret := client.last
	if secret.Type != "svm.dev/backup-v1" || secret.Labels["svm.dev/backup"] != "0123456789" || string(secret.Data["objects"]) != "\n{\"a\":1}\n" {
		t.Errorf("the Secret is %v", secret)
	}
}

func TestACopyIsNoLessProtectedThanItsObject(t *testing.T) {
	for _, c := range []struct {
		original, copies Protection
		want             verdict.Verdict
	}{
		{Plain, Plain, verdict.Fine},
		{Plain, KMS, verdict.Fine},
		{LocalKey, LocalKey, verdict.Fine},
		{LocalKey, KMS, verdict.Fine},
		{LocalKey, Plain, verdict.Unsafe},
		{KMS, LocalKey, verdict.Unsafe},
	} {
		if got := Compare("widgets", c.original, "Secrets", c.copies).Verdict; got != c.want {
			t.Errorf("an object that is %s, and a copy that is %s: %s", c.original, c.copies, got)
		}
	}
}
