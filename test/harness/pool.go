package harness

import (
	"sync"
	"testing"
)

// Pool hands each of its clusters to a few tests, and closes it after them. It is for tests that
// leave CRDs behind: an API server gets slower with each, and much slower with each that is broken.
type Pool struct {
	Options         Options
	TestsPerCluster int

	mu      sync.Mutex
	current *pooled
}

type pooled struct {
	*Shared
	handedOut, finished int
}

// For hands a cluster to a test, starting one if the last has had its share.
func (p *Pool) For(tb testing.TB) *T {
	tb.Helper()
	p.mu.Lock()
	if p.current == nil || p.current.handedOut == p.TestsPerCluster {
		p.current = &pooled{Shared: Share(p.Options, nil)}
	}
	cluster := p.current
	cluster.handedOut++
	p.mu.Unlock()

	tb.Cleanup(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		cluster.finished++
		if cluster.finished == p.TestsPerCluster {
			cluster.Close()
		}
	})
	return cluster.For(tb)
}

// Run runs the package's tests and then closes the last cluster.
func (p *Pool) Run(m *testing.M) int {
	code := m.Run()
	if p.current != nil {
		p.current.Close()
	}
	return code
}
