package harness

import (
	"context"
	"net/http"
	"net/http/httptest"
	"regexp"
	"sync/atomic"

	"k8s.io/client-go/rest"
)

// IsWrite reports whether a request would change what is stored.
func IsWrite(r *http.Request) bool {
	return r.Method != http.MethodGet && !r.URL.Query().Has("dryRun") && !reviews.MatchString(r.URL.Path)
}

var reviews = regexp.MustCompile(`^/apis/authorization\.k8s\.io/`)

// PluginKilledAt runs kubectl-svm, and kills it as soon as the API server has carried out its n-th write.
// The exit code is -1 if it came to that.
func (c *Cluster) PluginKilledAt(ctx context.Context, n int64, args ...string) (Result, error) {
	return c.PluginKilledVia(ctx, c.Config, n, args...)
}

// PluginKilledVia is PluginKilledAt with other credentials, or by way of a proxy.
func (c *Cluster) PluginKilledVia(ctx context.Context, config *rest.Config, n int64, args ...string) (Result, error) {
	var writes atomic.Int64
	started := make(chan *Process, 1)
	proxy, err := c.StartProxyTo(config.Host, func(r *http.Request) Fault {
		if !IsWrite(r) {
			return nil
		}
		switch write := writes.Add(1); {
		case write < n:
			return nil
		case write > n:
			return Block(nil)
		}
		return func(_ http.ResponseWriter, r *http.Request, forward http.Handler) {
			forward.ServeHTTP(httptest.NewRecorder(), r)
			(<-started).Kill()
		}
	})
	if err != nil {
		return Result{}, err
	}
	defer proxy.Down()
	process, err := c.StartPlugin(Via(proxy.URL, config), args...)
	if err != nil {
		return Result{}, err
	}
	started <- process
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	return process.Wait(ctx)
}
