package harness

import (
	"encoding/json"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strconv"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

// Hook decides the fate of each request through a Proxy. It is called concurrently.
type Hook func(*http.Request) Fault

// Fault handles one request, and may pass it on to forward. The nil Fault just forwards.
type Fault func(w http.ResponseWriter, r *http.Request, forward http.Handler)

// Proxy stands between clients and an API server, and injects faults. It passes credentials on,
// so use it with Via(proxy.URL, config). Down cuts all its connections.
type Proxy struct {
	*Server

	hook atomic.Pointer[Hook]
}

// StartProxy starts a proxy to the first API server. hook may be nil.
func (c *Cluster) StartProxy(hook Hook) (*Proxy, error) {
	return c.StartProxyTo(c.Config.Host, hook)
}

// StartProxyTo starts a proxy to another API server or to a balancer.
func (c *Cluster) StartProxyTo(target string, hook Hook) (*Proxy, error) {
	forward, err := c.forwardTo(target)
	if err != nil {
		return nil, err
	}
	p := &Proxy{}
	p.SetHook(hook)
	p.Server, err = c.Serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if hook := *p.hook.Load(); hook != nil {
			if fault := hook(r); fault != nil {
				fault(w, r, forward)
				return
			}
		}
		forward.ServeHTTP(w, r)
	}))
	return p, err
}

func (c *Cluster) forwardTo(target string) (http.Handler, error) {
	upstream, err := url.Parse(target)
	if err != nil {
		return nil, err
	}
	transport, err := rest.TransportFor(c.config(target, ""))
	if err != nil {
		return nil, err
	}
	return &httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(upstream) },
		Transport: transport,
		ErrorLog:  log.New(io.Discard, "", 0),
		// A server that is down answers nothing, not 502.
		ErrorHandler: func(_ http.ResponseWriter, r *http.Request, _ error) {
			if r.Context().Err() == nil {
				abort(r)
			}
		},
	}, nil
}

// SetHook replaces the hook. nil ends all faults.
func (p *Proxy) SetHook(hook Hook) { p.hook.Store(&hook) }

// Cut closes the client's connection, with every request on it, and forwards nothing.
func Cut() Fault {
	return func(_ http.ResponseWriter, r *http.Request, _ http.Handler) { abort(r) }
}

// CutAfter lets the server carry the request out, then cuts the connection in place of the reply.
// A watch, whose reply has no end, is cut at once.
func CutAfter() Fault {
	return func(_ http.ResponseWriter, r *http.Request, forward http.Handler) {
		if !r.URL.Query().Has("watch") {
			forward.ServeHTTP(httptest.NewRecorder(), r)
		}
		abort(r)
	}
}

// Truncate forwards the request, and resets its stream halfway through the reply.
func Truncate() Fault {
	return func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		reply := httptest.NewRecorder()
		forward.ServeHTTP(reply, r)
		maps.Copy(w.Header(), reply.Header())
		w.WriteHeader(reply.Code)
		_, _ = w.Write(reply.Body.Bytes()[:reply.Body.Len()/2]) // The client may have gone.
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	}
}

// Delay forwards the request after d.
func Delay(d time.Duration) Fault {
	return func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		select {
		case <-time.After(d):
			forward.ServeHTTP(w, r)
		case <-r.Context().Done():
		}
	}
}

// Block holds the request until release is closed, or until the client gives up if it is nil.
func Block(release <-chan struct{}) Fault {
	return func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		select {
		case <-release:
			forward.ServeHTTP(w, r)
		case <-r.Context().Done():
		}
	}
}

// Throttle answers 429 with a Retry-After.
func Throttle(retryAfterSeconds int) Fault {
	return Reply(apierrors.NewTooManyRequests("injected: too many requests", retryAfterSeconds))
}

// Fail answers with the Status that belongs to an HTTP code. 410 is an expired continue token.
func Fail(code int) Fault {
	if code == http.StatusGone {
		return Reply(apierrors.NewResourceExpired("injected: the continue token is too old"))
	}
	return Reply(apierrors.NewGenericServerResponse(code, "", schema.GroupResource{}, "", "injected", 0, false))
}

// Reply answers with an API error, and forwards nothing.
func Reply(err apierrors.APIStatus) Fault {
	status := err.Status()
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		if status.Details != nil && status.Details.RetryAfterSeconds > 0 {
			w.Header().Set("Retry-After", strconv.Itoa(int(status.Details.RetryAfterSeconds)))
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(int(status.Code))
		_ = json.NewEncoder(w).Encode(status) // The client may have gone.
	}
}
