package harness

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"

	"k8s.io/client-go/rest"
)

// Endpoint is the HTTPS address of one replica of the controller.
type Endpoint int

// NewEndpoint takes a free port.
func (h *T) NewEndpoint() Endpoint {
	port, err := FreePort()
	h.Must(err)
	return Endpoint(port)
}

// Flags adds those that make a controller serve there.
func (e Endpoint) Flags(more ...string) []string {
	return append(more, "--bind-address=127.0.0.1", fmt.Sprintf("--secure-port=%d", e))
}

// Get returns the body at a path, if it comes with this code.
func (e Endpoint) Get(ctx context.Context, token, path string, code int) (string, error) {
	// The certificate is self-signed.
	client, err := rest.HTTPClientFor(&rest.Config{BearerToken: token, TLSClientConfig: rest.TLSClientConfig{Insecure: true}})
	if err != nil {
		return "", err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("https://127.0.0.1:%d%s", e, path), nil)
	if err != nil {
		return "", err
	}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != code {
		return "", fmt.Errorf("%s gave %s, want %d", path, response.Status, code)
	}
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

// Answers returns a check that path gives this code, and a body with all these parts.
func (e Endpoint) Answers(token, path string, code int, parts ...string) func(context.Context) error {
	return func(ctx context.Context) error {
		body, err := e.Get(ctx, token, path, code)
		for _, part := range parts {
			if err == nil && !strings.Contains(body, part) {
				return fmt.Errorf("%s lacks %q", path, part)
			}
		}
		return err
	}
}
