package apiservers

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"
)

// Hundreds of migrations confirm together, each with a request over every server's one connection.
func TestConnAnswersMoreRequestsThanTheServerHasStreams(t *testing.T) {
	const streams, requests = 4, 200
	var started sync.WaitGroup
	started.Add(requests)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/held" {
			started.Wait()
		}
	}))
	server.EnableHTTP2 = true
	server.Config.HTTP2 = &http.HTTP2Config{MaxConcurrentStreams: streams}
	server.StartTLS()
	defer server.Close()

	conn, err := newConn(&rest.Config{Host: server.URL, TLSClientConfig: rest.TLSClientConfig{Insecure: true}}, "")
	if err != nil {
		t.Fatal(err)
	}
	defer conn.close()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	if err := conn.get("/limit").Do(ctx).Error(); err != nil { // Its reply brings the server's limit.
		t.Fatal(err)
	}
	var asking errgroup.Group
	for range requests {
		asking.Go(func() error {
			started.Done()
			return conn.get("/held").Do(ctx).Error()
		})
	}
	if err := asking.Wait(); err != nil {
		t.Fatal(err)
	}
}
