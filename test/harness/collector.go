package harness

import (
	"context"
	"errors"
	"os/exec"
	"strings"
)

// StartGarbageCollector runs kube-controller-manager with that controller, and any that flags add, and waits until it has synced.
func (c *Cluster) StartGarbageCollector(ctx context.Context, flags ...string) (*Process, error) {
	binary, err := KubernetesBinary(ctx, "kube-controller-manager")
	if err != nil {
		return nil, err
	}
	own := []string{"--kubeconfig=" + c.Kubeconfig, "--controllers=garbage-collector-controller", "--leader-elect=false", "--secure-port=0"}
	process, err := c.StartProcess("kube-controller-manager", exec.Command(binary, append(own, flags...)...))
	if err != nil {
		return nil, err
	}
	return process, process.waitReady(ctx, func(context.Context) error {
		if !strings.Contains(strings.ToLower(process.Logs()), "proceeding to collect garbage") {
			return errors.New("the garbage collector has not synced")
		}
		return nil
	})
}
