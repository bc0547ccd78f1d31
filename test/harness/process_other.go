//go:build !linux

package harness

import "syscall"

// dieWithParent has no death signal outside Linux. The child stays in the parent's process group,
// so that Ctrl-C reaches it.
func dieWithParent() *syscall.SysProcAttr { return nil }
