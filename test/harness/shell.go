package harness

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"k8s.io/client-go/rest"
)

// HelmVersions are the releases of Helm 3 and 4 that the tests use.
var HelmVersions = []string{"3.19.0", "4.2.0"}

// Shell is a terminal with kubectl and the plugin on its PATH, for running commands as they are printed.
type Shell struct {
	Cluster *Cluster
	Config  *rest.Config
	// Dir is the working directory. Helm, if set, is one of HelmVersions.
	Dir, Helm string
	Env       []string
}

// Run stops at the first command that fails, also within a pipe.
func (s Shell) Run(ctx context.Context, script string) (Result, error) {
	plugin, err := s.Cluster.PluginCommand(s.Config)
	if err != nil {
		return Result{}, err
	}
	kubectl, err := KubernetesBinary(ctx, "kubectl")
	if err != nil {
		return Result{}, err
	}
	path := []string{filepath.Dir(plugin.Path), filepath.Dir(kubectl), os.Getenv("PATH")}
	if s.Helm != "" {
		helm, err := CondaTool(ctx, "helm", "kubernetes-helm="+s.Helm)
		if err != nil {
			return Result{}, err
		}
		path = append([]string{filepath.Dir(helm)}, path...)
	}
	cmd := exec.Command("bash", "-euo", "pipefail", "-c", script)
	cmd.Dir = s.Dir
	cmd.Env = append(plugin.Env, "PATH="+strings.Join(path, string(filepath.ListSeparator)), "XDG_CONFIG_HOME="+s.Cluster.path("config"))
	cmd.Env = append(cmd.Env, s.Env...)
	process, err := s.Cluster.StartProcess("bash", cmd)
	if err != nil {
		return Result{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	return process.Wait(ctx)
}
