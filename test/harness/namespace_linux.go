package harness

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// InNetworkNamespace runs body in a copy of the test process that has only a loopback interface of its own.
// It is for top-level tests, and needs root or unprivileged user namespaces.
func InNetworkNamespace(t *testing.T, body func()) {
	t.Helper()
	if os.Getenv(namespaceVariable) != "" {
		if err := loopbackUp(); err != nil {
			t.Fatal(err)
		}
		body()
		return
	}
	// Nothing can be downloaded in there.
	plugin, pluginErr := PluginBinary()
	_, controllerErr := ControllerBinary()
	_, serverErr := KubernetesBinary(t.Context(), "kube-apiserver")
	_, etcdErr := etcdBinary(t.Context())
	if err := errors.Join(pluginErr, controllerErr, serverErr, etcdErr); err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+regexp.QuoteMeta(t.Name())+"$")
	cmd.Env = append(os.Environ(), namespaceVariable+"=1", "SVM_BINARIES="+filepath.Dir(plugin))
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	if os.Getuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}}
	}
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("in a network namespace: %v\n%s", err, output)
	}
}

func loopbackUp() error {
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return configureInterface(unix.SIOCSIFFLAGS, request)
}

func addToLoopback(address netip.Addr, index int) error {
	request, err := unix.NewIfreq(fmt.Sprintf("lo:%d", index))
	if err != nil {
		return err
	}
	if err := request.SetInet4Addr(address.AsSlice()); err != nil {
		return err
	}
	return configureInterface(unix.SIOCSIFADDR, request)
}

func configureInterface(operation uint, request *unix.Ifreq) error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	return errors.Join(unix.IoctlIfreq(socket, operation, request), unix.Close(socket))
}
