package crdverdict_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/svm-controller/svm-controller/test/harness"
)

var errHelmFailed = errors.New("helm failed")

// input returns the file that check and upgrade are given for a release.
func (s *subject) input(ctx context.Context, r release, edition string) (string, error) {
	if s.helm == "" {
		return s.write(r, edition)
	}
	rendered, err := s.runHelm(ctx, "template", r, edition)
	if err != nil {
		return "", err
	}
	return s.cluster.WriteFile("chart-*.yaml", []byte(rendered))
}

// runHelm runs a command on a chart with the release and a ConfigMap.
func (s *subject) runHelm(ctx context.Context, command string, r release, edition string) (stdout string, _ error) {
	name := s.holderName() + "-crds"
	manifest, err := s.manifest(r, edition)
	if err != nil {
		return "", err
	}
	files := map[string]string{
		"Chart.yaml":          "{apiVersion: v2, version: 1.0.0, name: " + name + "}",
		"templates/rest.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: " + name + "}}",
	}
	if !r.leftOut {
		asYAML, err := yaml.JSONToYAML(manifest)
		if err != nil {
			return "", err
		}
		files["templates/crd.yaml"], _, _ = strings.Cut(string(asYAML), "\nstatus:")
	}
	dir, err := os.MkdirTemp(s.cluster.Dir, "chart-")
	err = errors.Join(err, os.Mkdir(filepath.Join(dir, "templates"), 0o700))
	for path, text := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, path), []byte(text), 0o600))
	}
	if err != nil {
		return "", err
	}
	result, err := harness.Shell{Cluster: s.cluster, Config: s.view, Helm: s.helm}.Run(ctx, "helm "+command+" "+name+" "+dir)
	if err == nil && result.ExitCode != 0 {
		err = fmt.Errorf("%w: %s", errHelmFailed, result)
	}
	return result.Stdout, err
}

// startApplier keeps applying the release, as a GitOps tool does, if the API server holds it back. stop reports whether it got in.
func (s *subject) startApplier(ctx context.Context) (stop func() (gotIn bool), _ error) {
	manifest, err := s.manifest(s.next, "next")
	if err != nil {
		return nil, err
	}
	_, err = s.cluster.Extensions.ApiextensionsV1().CustomResourceDefinitions().Patch(ctx, s.widgets().Name(), types.ApplyPatchType, manifest,
		metav1.PatchOptions{FieldManager: "installer", Force: new(true), DryRun: []string{metav1.DryRunAll}})
	if !apierrors.IsInvalid(err) || !strings.Contains(err.Error(), "storedVersions") {
		return func() bool { return false }, nil
	}
	stopped := make(chan struct{})
	var running sync.WaitGroup
	gotIn := false
	running.Go(func() {
		for !gotIn {
			select {
			case <-stopped:
				return
			case <-time.After(200 * time.Millisecond):
				gotIn = s.install(ctx, s.next, "next") == nil
			}
		}
	})
	return func() bool {
		close(stopped)
		running.Wait()
		return gotIn
	}, nil
}
