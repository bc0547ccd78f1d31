package harness

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"
)

// T is a Cluster in the hands of one test. Its methods fail the test where the Cluster's return
// an error, so call them from the test's own goroutine, and h.Cluster's from any other.
type T struct {
	*Cluster

	tb testing.TB
}

// New starts a cluster that lasts as long as the test.
func New(tb testing.TB, options Options) *T {
	tb.Helper()
	cluster, err := Start(tb.Context(), options)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(cluster.Close)
	return cluster.For(tb)
}

// For hands the cluster to a test or subtest.
func (c *Cluster) For(tb testing.TB) *T {
	tb.Cleanup(func() {
		if !tb.Failed() {
			return
		}
		tb.Log(c.etcd.Tail())
		for _, server := range c.Servers {
			tb.Log(server.Process.Tail())
		}
	})
	return &T{Cluster: c, tb: tb}
}

// Shared is a cluster for several tests of one package.
type Shared struct {
	start   func() (*Cluster, error)
	cluster *Cluster
}

// Share describes a shared cluster. setup, if not nil, runs once after it starts.
func Share(options Options, setup func(context.Context, *Cluster) error) *Shared {
	s := &Shared{}
	s.start = sync.OnceValues(func() (_ *Cluster, err error) {
		ctx := context.Background()
		if s.cluster, err = Start(ctx, options); err == nil && setup != nil {
			err = setup(ctx, s.cluster)
		}
		return s.cluster, err
	})
	return s
}

// For hands the cluster to a test, starting it if this is the first.
func (s *Shared) For(tb testing.TB) *T {
	tb.Helper()
	cluster, err := s.start()
	if err != nil {
		tb.Fatal(err)
	}
	return cluster.For(tb)
}

// Run runs the package's tests and then closes the cluster.
func (s *Shared) Run(m *testing.M) int {
	defer s.Close()
	return m.Run()
}

// Close closes the cluster if it was started.
func (s *Shared) Close() {
	if s.cluster != nil {
		s.cluster.Close()
	}
}

// Tool is FindTool for tests.
func Tool(tb testing.TB, name, condaPackage string) string {
	tb.Helper()
	path, err := FindTool(tb.Context(), name, condaPackage)
	if err != nil {
		tb.Fatal(err)
	}
	return path
}

// Must ends the test if err is not nil.
func (h *T) Must(err error) {
	h.tb.Helper()
	if err != nil {
		h.tb.Fatal(err)
	}
}

// Eventually ends the test unless check returns nil within Timeout.
func (h *T) Eventually(check func(context.Context) error) {
	h.tb.Helper()
	h.Must(Poll(h.tb.Context(), Timeout, check))
}

// EventuallyWhile is Eventually for something that a program brings about. It fails at once if the program exits without it.
func (h *T) EventuallyWhile(p *Process, check func(context.Context) error) {
	h.tb.Helper()
	h.Eventually(func(ctx context.Context) error {
		exited := p.Exited()
		err := check(ctx)
		if err != nil && exited {
			return Permanent(fmt.Errorf("%w, and %s has exited: %s", err, p.Name, p.Stdout()))
		}
		return err
	})
}

// WaitForLog waits until a program has written text to its standard error.
func (h *T) WaitForLog(p *Process, text string) {
	h.tb.Helper()
	h.EventuallyWhile(p, func(context.Context) error {
		if !strings.Contains(p.Logs(), text) {
			return fmt.Errorf("the log lacks %q", text)
		}
		return nil
	})
}

// Consistently ends the test if check returns an error at any time during period.
func (h *T) Consistently(period time.Duration, check func(context.Context) error) {
	h.tb.Helper()
	for end := time.Now().Add(period); time.Now().Before(end); time.Sleep(pollInterval) {
		h.Must(check(h.tb.Context()))
	}
	h.Must(check(h.tb.Context()))
}

// Adopt ties a process to the test: it is killed at the end, a data race that it reported fails
// the test, and a failed test prints the end of its log.
func (h *T) Adopt(p *Process, err error) *Process {
	h.tb.Helper()
	h.Must(err)
	h.tb.Cleanup(func() {
		p.Kill()
		if _, report, raced := strings.Cut(p.Logs(), "WARNING: DATA RACE"); raced {
			report, _, _ = strings.Cut(report, "==================")
			h.tb.Errorf("%s has a data race:%s", p.Name, report)
		}
		if h.tb.Failed() {
			h.tb.Log(p.Tail())
		}
	})
	return p
}

// Wait ends the test unless p exits within Timeout.
func (h *T) Wait(p *Process) Result {
	h.tb.Helper()
	return must(p.Wait(h.bounded()))(h)
}

func must[V any](value V, err error) func(*T) V {
	return func(h *T) V {
		h.tb.Helper()
		h.Must(err)
		return value
	}
}
