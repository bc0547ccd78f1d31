//go:build !linux

package harness

import (
	"errors"
	"net/netip"
	"testing"
)

// InNetworkNamespace needs Linux.
func InNetworkNamespace(t *testing.T, _ func()) {
	t.Fatal("this test needs Linux, for a network namespace")
}

func addToLoopback(netip.Addr, int) error { return errors.ErrUnsupported }
