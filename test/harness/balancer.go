package harness

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Balancer hands each new TCP connection to the next API server that accepts it, as a cloud load
// balancer does. Use it with Via(balancer.URL, config).
type Balancer struct {
	URL string

	backends  []string
	roundTrip time.Duration
	accepted  atomic.Int64
}

// StartBalancer balances over these servers, or over all if none is named.
func (c *Cluster) StartBalancer(servers ...*APIServer) (*Balancer, error) {
	return c.StartSlowLink(0, servers...)
}

// StartSlowLink is a Balancer that adds a round-trip time, as distance does, without limiting
// bandwidth.
func (c *Cluster) StartSlowLink(roundTrip time.Duration, servers ...*APIServer) (*Balancer, error) {
	if len(servers) == 0 {
		servers = c.Servers
	}
	var urls []string
	for _, server := range servers {
		urls = append(urls, server.URL)
	}
	return c.balance(roundTrip, urls)
}

// StartHookedBalancer is a Balancer with a Proxy before each server. One Proxy before a Balancer would join all connections into one.
func (c *Cluster) StartHookedBalancer(hook Hook) (*Balancer, error) {
	var urls []string
	for _, server := range c.Servers {
		proxy, err := c.StartProxyTo(server.URL, hook)
		if err != nil {
			return nil, err
		}
		urls = append(urls, proxy.URL)
	}
	return c.balance(0, urls)
}

func (c *Cluster) balance(roundTrip time.Duration, urls []string) (*Balancer, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	b := &Balancer{URL: "https://" + listener.Addr().String(), roundTrip: roundTrip}
	for _, url := range urls {
		b.backends = append(b.backends, strings.TrimPrefix(url, "https://"))
	}
	ctx, cancel := context.WithCancel(context.Background())
	c.onClose(func() {
		cancel()
		_ = listener.Close()
	})
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go b.connect(ctx, client, int(b.accepted.Add(1)-1))
		}
	}()
	return b, nil
}

func (b *Balancer) connect(ctx context.Context, client net.Conn, first int) {
	defer client.Close()
	for i := range b.backends {
		backend, err := new(net.Dialer).DialContext(ctx, "tcp", b.backends[(first+i)%len(b.backends)])
		if err != nil {
			continue
		}
		ctx, hangUp := context.WithCancel(ctx)
		go func() { relay(backend, client, b.roundTrip/2); hangUp() }()
		go func() { relay(client, backend, b.roundTrip/2); hangUp() }()
		<-ctx.Done()
		_ = backend.Close()
		return
	}
}

// relay copies until src ends, delivering each chunk a delay after it was read.
func relay(dst io.Writer, src io.Reader, delay time.Duration) {
	type chunk struct {
		data []byte
		due  time.Time
	}
	inTransit := make(chan chunk, 4096)
	go func() {
		defer close(inTransit)
		buffer := make([]byte, 64<<10)
		for {
			n, err := src.Read(buffer)
			inTransit <- chunk{append([]byte(nil), buffer[:n]...), time.Now().Add(delay)}
			if err != nil {
				return
			}
		}
	}()
	for next := range inTransit {
		time.Sleep(time.Until(next.due))
		_, _ = dst.Write(next.data) // A closed dst ends the opposite relay, which closes src.
	}
}

// StartRequestBalancer hands each request to the server that pick chooses from n, as an HTTP proxy does.
func (c *Cluster) StartRequestBalancer(pick func(n int) int) (*Server, error) {
	var servers []http.Handler
	for _, server := range c.Servers {
		forward, err := c.forwardTo(server.URL)
		if err != nil {
			return nil, err
		}
		servers = append(servers, forward)
	}
	var picking sync.Mutex
	return c.Serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		picking.Lock()
		next := servers[pick(len(servers))]
		picking.Unlock()
		next.ServeHTTP(w, r)
	}))
}

// RoundRobin is a pick for StartRequestBalancer.
func RoundRobin() func(n int) int {
	requests := 0
	return func(n int) int {
		requests++
		return requests % n
	}
}
