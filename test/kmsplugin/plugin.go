// Package kmsplugin is a KMS v2 plugin for tests. Its keys follow from their IDs, so it protects nothing.
package kmsplugin

import (
	"cmp"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"k8s.io/kms/pkg/service"
)

// Plugin serves on a Unix socket until the test ends.
type Plugin struct {
	socket string

	mu    sync.Mutex
	keyID string
	// announced, if set, is reported in place of keyID.
	announced string
}

// Start returns a plugin that encrypts under keyID.
func Start(tb testing.TB, keyID string) *Plugin {
	tb.Helper()
	dir, err := os.MkdirTemp("", "kms") // A path with the test's name can be too long for a socket.
	if err != nil {
		tb.Fatal(err)
	}
	p := &Plugin{socket: filepath.Join(dir, "kms.sock"), keyID: keyID}
	server := service.NewGRPCService(p.socket, time.Minute, p)
	stopped := make(chan error, 1)
	go func() { stopped <- server.ListenAndServe() }()
	tb.Cleanup(func() {
		server.Close()
		if err := <-stopped; err != nil {
			tb.Errorf("KMS plugin: %v", err)
		}
		_ = os.RemoveAll(dir)
	})
	return p
}

// Endpoint is what an EncryptionConfiguration names the plugin by.
func (p *Plugin) Endpoint() string { return "unix://" + p.socket }

// EncryptSecrets returns an EncryptionConfiguration with this plugin as the provider of that name.
func (p *Plugin) EncryptSecrets(name string) string {
	return fmt.Sprintf(`apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources: [secrets]
  providers:
  - kms: {apiVersion: v2, name: %q, endpoint: "unix://%s", timeout: 30s}
`, name, p.socket)
}

// Rotate changes the key ID. An API server notices at its next poll.
func (p *Plugin) Rotate(keyID string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.keyID, p.announced = keyID, ""
}

// Announce reports a key ID that the plugin does not encrypt with until Rotate.
func (p *Plugin) Announce(keyID string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.announced = keyID
}

func (p *Plugin) currentID() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.keyID
}

// Status implements service.Service.
func (p *Plugin) Status(context.Context) (*service.StatusResponse, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return &service.StatusResponse{Version: "v2", Healthz: "ok", KeyID: cmp.Or(p.announced, p.keyID)}, nil
}

// Encrypt implements service.Service.
func (p *Plugin) Encrypt(_ context.Context, _ string, plaintext []byte) (*service.EncryptResponse, error) {
	keyID := p.currentID()
	key, err := cipherOf(keyID)
	if err != nil {
		return nil, err
	}
	return &service.EncryptResponse{KeyID: keyID, Ciphertext: key.Seal(nil, nil, plaintext, nil)}, nil
}

// Decrypt implements service.Service.
func (p *Plugin) Decrypt(_ context.Context, _ string, request *service.DecryptRequest) ([]byte, error) {
	key, err := cipherOf(request.KeyID)
	if err != nil {
		return nil, err
	}
	return key.Open(nil, nil, request.Ciphertext, nil)
}

func cipherOf(keyID string) (cipher.AEAD, error) {
	secret := sha256.Sum256([]byte(keyID))
	block, err := aes.NewCipher(secret[:])
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}
