package keyfile

import (
	"context"
	"crypto/cipher"
	"errors"
	"fmt"
	"net"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/storage/value"
	aestransformer "k8s.io/apiserver/pkg/storage/value/encrypt/aes"
	"k8s.io/apiserver/pkg/storage/value/encrypt/envelope"
	"k8s.io/apiserver/pkg/storage/value/encrypt/envelope/kmsv2"
	kmsservice "k8s.io/kms/pkg/service"
	kmsutil "k8s.io/kms/pkg/util"

	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// connect returns the reader of a KMS provider, once its plugin is seen to be healthy.
func connect(ctx context.Context, plugin *apiserver.KMSConfiguration) (value.Read, error) {
	// Dial first: without a plugin, the server's client would wait out its timeout, and log each attempt.
	address, err := kmsutil.ParseEndpoint(plugin.Endpoint)
	if err != nil {
		return nil, err
	}
	socket, err := new(net.Dialer).DialContext(ctx, "unix", address)
	if err != nil {
		return nil, err
	}
	_ = socket.Close()
	if plugin.APIVersion == "v1" {
		return connectV1(ctx, plugin)
	}
	return connectV2(ctx, plugin)
}

func connectV2(ctx context.Context, plugin *apiserver.KMSConfiguration) (value.Read, error) {
	service, err := kmsv2.NewGRPCService(ctx, plugin.Endpoint, plugin.Name, plugin.Timeout.Duration)
	if err != nil {
		return nil, err
	}
	health, err := service.Status(ctx)
	switch {
	case err != nil:
		return nil, err
	case health.Healthz != "ok":
		return nil, fmt.Errorf("it is not healthy: %s", health.Healthz)
	case health.Version != kmsv2.KMSAPIVersionv2 && health.Version != kmsv2.KMSAPIVersionv2beta1:
		return nil, fmt.Errorf("it speaks %q, not v2", health.Version)
	}
	if _, err := kmsv2.ValidateKeyID(health.KeyID); err != nil {
		return nil, err
	}
	noWriteKey := func() (kmsv2.State, error) { return kmsv2.State{}, nil }
	return kmsv2.NewEnvelopeTransformer(&serviceV2{Service: service}, plugin.Name, noWriteKey, ""), nil
}

func connectV1(ctx context.Context, plugin *apiserver.KMSConfiguration) (value.Read, error) {
	service, err := envelope.NewGRPCService(ctx, plugin.Endpoint, plugin.Timeout.Duration)
	if err != nil {
		return nil, err
	}
	// KMS v1 has no status call. This is the server's own health check.
	sealed, err := service.Encrypt([]byte("ping"))
	if err == nil {
		_, err = service.Decrypt(sealed)
	}
	if err != nil {
		return nil, err
	}
	const noCache = 0 // Each value has a data key of its own.
	return envelope.NewEnvelopeTransformer(&serviceV1{Service: service}, noCache, newGCMOrCBC), nil
}

// gcmOrCBC reads KMS v1 values, which Kubernetes wrote with CBC before 1.25.
type gcmOrCBC struct {
	value.Transformer
	older value.Read
}

func newGCMOrCBC(block cipher.Block) (value.Transformer, error) {
	gcm, err := aestransformer.NewGCMTransformer(block)
	return gcmOrCBC{Transformer: gcm, older: newCBC(block)}, err
}

func (t gcmOrCBC) TransformFromStorage(ctx context.Context, data []byte, dataCtx value.Context) ([]byte, bool, error) {
	if plaintext, stale, err := t.Transformer.TransformFromStorage(ctx, data, dataCtx); err == nil {
		return plaintext, stale, nil
	}
	return t.older.TransformFromStorage(ctx, data, dataCtx)
}

// failures remembers a plugin's failed calls, so that none is repeated. After an outage every value counts
// as not tried. A refusal is an answer, and holds only for its own ciphertext.
type failures struct {
	mu      sync.Mutex
	down    bool
	refused map[string]error
}

func (f *failures) decrypt(ciphertext []byte, call func() ([]byte, error)) ([]byte, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.down {
		return nil, keyconfig.ErrNotTried
	}
	if err := f.refused[string(ciphertext)]; err != nil {
		return nil, err
	}
	plaintext, err := call()
	switch status.Code(err) {
	case codes.OK:
		return plaintext, nil
	case codes.Unavailable, codes.DeadlineExceeded, codes.Canceled, codes.ResourceExhausted:
		f.down = true
		return nil, errors.Join(keyconfig.ErrNotTried, err)
	}
	if f.refused == nil {
		f.refused = map[string]error{}
	}
	f.refused[string(ciphertext)] = err
	return nil, err
}

type serviceV1 struct {
	envelope.Service
	failures failures
}

func (s *serviceV1) Decrypt(data []byte) ([]byte, error) {
	return s.failures.decrypt(data, func() ([]byte, error) { return s.Service.Decrypt(data) })
}

type serviceV2 struct {
	kmsservice.Service
	failures failures
}

func (s *serviceV2) Decrypt(ctx context.Context, uid string, request *kmsservice.DecryptRequest) ([]byte, error) {
	return s.failures.decrypt(request.Ciphertext, func() ([]byte, error) { return s.Service.Decrypt(ctx, uid, request) })
}
