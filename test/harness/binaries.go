package harness

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"k8s.io/client-go/rest"
)

// ControllerBinary and PluginBinary build a command once in each process and return its path.
var (
	ControllerBinary = sync.OnceValues(func() (string, error) { return build("svm-controller") })
	PluginBinary     = sync.OnceValues(func() (string, error) { return build("kubectl-svm") })
)

// build uses the race detector if this process does. It leaves out debug information, which is slow to link.
// SVM_BINARIES names a folder with another build, to see whether a test catches it.
func build(command string) (string, error) {
	if dir := os.Getenv("SVM_BINARIES"); dir != "" {
		return filepath.Abs(filepath.Join(dir, command))
	}
	root, err := RepoPath()
	if err != nil {
		return "", err
	}
	dir, args := filepath.Join(root, "bin"), []string{"build", "-ldflags=-w"}
	if raceDetector {
		dir, args = filepath.Join(dir, "race"), append(args, "-race")
	}
	ctx, binary := context.Background(), filepath.Join(dir, command)
	return binary, locked(ctx, filepath.Join(dir, "."+command+".lock"), func() error {
		_, err := output(ctx, root, "go", append(args, "-o", binary, "./cmd/"+command)...)
		return err
	})
}

// StartController runs svm-controller as the shipped ServiceAccount. Serving and leader election
// are off unless flags turn them on. It does not wait for anything.
func (c *Cluster) StartController(ctx context.Context, flags ...string) (*Process, error) {
	config, err := c.ControllerConfig(ctx)
	if err != nil {
		return nil, err
	}
	return c.StartControllerAs(config, flags...)
}

// StartControllerAs is StartController with other credentials, or by way of a proxy; see Via.
func (c *Cluster) StartControllerAs(config *rest.Config, flags ...string) (*Process, error) {
	binary, err := ControllerBinary()
	if err != nil {
		return nil, err
	}
	kubeconfig, err := c.WriteKubeconfig(config)
	if err != nil {
		return nil, err
	}
	own := []string{"--kubeconfig=" + kubeconfig, "--bind-address=127.0.0.1", "--secure-port=0", "--leader-elect=false"}
	return c.StartProcess("svm-controller", exec.Command(binary, append(own, flags...)...))
}

// PluginCommand prepares kubectl-svm with config in KUBECONFIG and an empty discovery cache. Pass
// it to StartProcess, or run it on a terminal of your own.
func (c *Cluster) PluginCommand(config *rest.Config, args ...string) (*exec.Cmd, error) {
	binary, err := PluginBinary()
	if err != nil {
		return nil, err
	}
	kubeconfig, err := c.WriteKubeconfig(config)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(binary, args...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+kubeconfig, "KUBECACHEDIR="+kubeconfig+"-cache", "XDG_CACHE_HOME="+c.path("cache"), "XDG_STATE_HOME="+c.path("state"))
	return cmd, nil
}

// StartPlugin starts kubectl-svm without waiting for it.
func (c *Cluster) StartPlugin(config *rest.Config, args ...string) (*Process, error) {
	cmd, err := c.PluginCommand(config, args...)
	if err != nil {
		return nil, err
	}
	return c.StartProcess("kubectl-svm", cmd)
}
