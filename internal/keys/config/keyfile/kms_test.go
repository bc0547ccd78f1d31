package keyfile

import (
	"context"
	"crypto/cipher"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage/value"
	aestransformer "k8s.io/apiserver/pkg/storage/value/encrypt/aes"
	"k8s.io/apiserver/pkg/storage/value/encrypt/envelope"
	mock "k8s.io/apiserver/pkg/storage/value/encrypt/envelope/testing/v1beta1"

	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

func TestKMSv1IsCalledOnlyWhenConnected(t *testing.T) {
	dir, err := os.MkdirTemp("", "kms") // A path with the test's name can be too long for a socket.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	socket := filepath.Join(dir, "kms.sock")
	mock.NewBase64Plugin(t, socket)
	service, err := envelope.NewGRPCService(t.Context(), "unix://"+socket, time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	for name, inner := range map[string]func(cipher.Block) (value.Transformer, error){
		"GCM": aestransformer.NewGCMTransformer,
		"CBC": func(block cipher.Block) (value.Transformer, error) {
			return aestransformer.NewCBCTransformer(block), nil
		},
	} {
		sealed, err := envelope.NewEnvelopeTransformer(service, 0, inner).TransformToStorage(
			t.Context(),
			[]byte("object"),
			value.DefaultContext("/path"),
		)
		if err != nil {
			t.Fatal(err)
		}
		config := read(t, header+fmt.Sprintf(`- {resources: [secrets], providers: [
  kms: {name: old, endpoint: "unix://%s", timeout: 1m},
  kms: {name: gone, endpoint: "unix://%[1]s.absent"}]}`, socket))
		open := func() (string, error) {
			plaintext, _, err := config.Open(
				t.Context(),
				schema.GroupResource{Resource: "secrets"},
				"/path",
				append([]byte("k8s:enc:kms:v1:old:"), sealed...),
			)
			return string(plaintext), err
		}
		if _, err := open(); !errors.Is(err, keyconfig.ErrNotTried) {
			t.Errorf("%s, before connecting: %v", name, err)
		}
		connected, plugins := config.WithKMS(t.Context())
		if _, err := open(); !errors.Is(err, keyconfig.ErrNotTried) {
			t.Errorf("%s: the original, which other goroutines may be using, was changed: %v", name, err)
		}
		config = connected
		if plugins["old"] != nil || plugins["gone"] == nil {
			t.Errorf("%s: plugins %v", name, plugins)
		}
		if got, err := open(); got != "object" {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestAPluginsOutageIsNotItsRefusal(t *testing.T) {
	for _, test := range []struct {
		err      error
		notTried bool
		calls    int
	}{
		{status.Error(codes.DeadlineExceeded, context.DeadlineExceeded.Error()), true, 1},
		{status.Error(codes.NotFound, "no such key"), false, 2},
	} {
		var f failures
		calls := 0
		for _, ciphertext := range []string{"a", "a", "b"} {
			_, err := f.decrypt([]byte(ciphertext), func() ([]byte, error) {
				calls++
				return nil, test.err
			})
			if err == nil || errors.Is(err, keyconfig.ErrNotTried) != test.notTried {
				t.Errorf("%v gives %v", test.err, err)
			}
		}
		if calls != test.calls {
			t.Errorf("%v: %d calls", test.err, calls)
		}
	}
}
