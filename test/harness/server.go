package harness

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"time"
)

// Server is an HTTPS server on loopback, with HTTP/2 and the cluster's certificate.
type Server struct {
	URL string

	address     string
	handler     http.Handler
	certificate tls.Certificate

	mu       sync.Mutex
	running  *http.Server
	listener net.Listener
}

// Serve serves handler until the cluster closes.
func (c *Cluster) Serve(handler http.Handler) (*Server, error) {
	s := &Server{address: "127.0.0.1:0", handler: handler, certificate: c.credentials.serving}
	if err := s.Up(); err != nil {
		return nil, err
	}
	s.URL = "https://" + s.address
	c.onClose(s.Down)
	return s, nil
}

// Down cuts every connection and refuses new ones.
func (s *Server) Down() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running != nil {
		_ = s.running.Close()
		_ = s.listener.Close() // The server may not have taken it over yet.
		s.running = nil
	}
}

// Up listens again at the same URL.
func (s *Server) Up() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running != nil {
		return nil
	}
	return retryTakenPort(func() error {
		listener, err := net.Listen("tcp", s.address)
		if err != nil {
			return err
		}
		server := &http.Server{
			Handler:           s.handler,
			TLSConfig:         &tls.Config{Certificates: []tls.Certificate{s.certificate}},
			ReadHeaderTimeout: time.Minute,
			ErrorLog:          log.New(io.Discard, "", 0),
			ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
				return context.WithValue(ctx, connectionKey{}, conn)
			},
			HTTP2: &http.HTTP2Config{MaxConcurrentStreams: 1000},
		}
		s.address, s.running = listener.Addr().String(), server
		s.listener = listener
		go func() { _ = server.ServeTLS(listener, "", "") }()
		return nil
	})
}

type connectionKey struct{}

// abort closes the TCP connection that carries a request to a Server, and ends its handler.
func abort(r *http.Request) {
	if conn, ok := r.Context().Value(connectionKey{}).(*tls.Conn); ok {
		_ = conn.NetConn().Close()
	}
	panic(http.ErrAbortHandler)
}
