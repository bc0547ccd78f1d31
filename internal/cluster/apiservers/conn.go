package apiservers

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
)

const (
	dialTimeout    = 10 * time.Second
	requestTimeout = 30 * time.Second
)

var errConnectionLost = apierror.Outage{Err: errors.New("the connection to this API server was lost")}

// Conn is one connection, and so one API server behind a TCP load balancer.
// It never dials twice: a second connection could reach another server.
type Conn struct {
	HTTP     *http.Client
	Metadata metadata.Interface
	Catalog  *catalog.Catalog

	coordination *coordinationv1.CoordinationV1Client

	mu sync.Mutex
	// spent means that the one dial has been made, or that the connection is closed.
	spent  bool
	socket net.Conn
}

// newConn connects to config's host or, if one is given, to that host:port in its place.
func newConn(config *rest.Config, address string) (*Conn, error) {
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, err
	}
	c := &Conn{}
	transport := &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         c.dialOnce(config),
		TLSClientConfig:     tlsConfig,
		TLSHandshakeTimeout: dialTimeout,
		DisableCompression:  config.DisableCompression,
		ForceAttemptHTTP2:   true,
		MaxConnsPerHost:     1,
		HTTP2:               &http.HTTP2Config{StrictMaxConcurrentRequests: true, SendPingTimeout: requestTimeout},
	}
	if config.Proxy != nil {
		transport.Proxy = config.Proxy
	}
	var route http.RoundTripper = newInTurn(transport)
	if address != "" {
		route = redirected{address: address, next: route}
	}
	authenticated, err := rest.HTTPWrappersForConfig(config, route)
	if err != nil {
		return nil, err
	}
	c.HTTP = &http.Client{Transport: authenticated, Timeout: 2 * requestTimeout}

	// Reads of objects count against the caller's limit. A scrape's few requests must not queue behind it.
	config = rest.CopyConfig(config)
	config.QPS = -1
	c.Metadata, err = metadata.NewForConfigAndClient(config, c.HTTP)
	if err != nil {
		return nil, err
	}
	config.RateLimiter = nil
	c.coordination, err = coordinationv1.NewForConfigAndClient(config, c.HTTP)
	if err != nil {
		return nil, err
	}
	c.Catalog, err = catalog.NewForClient(config, c.HTTP)
	return c, err
}

func (c *Conn) dialOnce(config *rest.Config) func(context.Context, string, string) (net.Conn, error) {
	dial := config.Dial
	if dial == nil {
		dial = (&net.Dialer{Timeout: dialTimeout}).DialContext
	}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.spent {
			return nil, errConnectionLost
		}
		c.spent = true
		socket, err := dial(ctx, network, address)
		if err == nil {
			c.socket = socket
		}
		return socket, err
	}
}

func (c *Conn) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.spent = true
	if c.socket != nil {
		_ = c.socket.Close()
	}
}

// get prepares a request for a path that is not a resource's, such as /metrics.
func (c *Conn) get(path string) *rest.Request {
	return c.coordination.RESTClient().Get().AbsPath(path)
}
