package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/svm-controller/svm-controller/test/harness"
)

// quickSettle is safe because nothing else writes here.
const quickSettle = "--settle-period=2s"

// writeRelease writes a CRD that has these versions, and stores the last. It returns the file's name.
func (d *demo) writeRelease(versions ...string) (string, error) {
	crd := d.crd.CRD("")
	template := crd.Spec.Versions[0]
	crd.Spec.Versions = nil
	for i, name := range versions {
		template.Name, template.Storage = name, i == len(versions)-1
		crd.Spec.Versions = append(crd.Spec.Versions, template)
	}
	text, err := yaml.Marshal(crd)
	if err != nil {
		return "", err
	}
	name := "widgets-" + template.Name + ".yaml"
	return name, os.WriteFile(filepath.Join(d.cluster.Dir, name), text, 0o600)
}

func (d *demo) runPlugin(ctx context.Context, wantExitCode int, args ...string) error {
	plugin, err := d.startPlugin(args...)
	if err != nil {
		return err
	}
	return d.showResult(ctx, plugin, wantExitCode)
}

func (d *demo) upgrade(ctx context.Context) error {
	release, err := d.writeRelease("v3")
	if err != nil {
		return err
	}
	if err := d.runPlugin(ctx, 1, "check", "-f", release); err != nil {
		return err
	}
	return d.runPlugin(ctx, 0, "upgrade", "-f", release, quickSettle)
}

func (d *demo) applyRelease(ctx context.Context, versions ...string) error {
	release, err := d.writeRelease(versions...)
	if err == nil {
		_, err = d.cluster.Kubectl(ctx, "apply", "--server-side", "--force-conflicts", "-f", filepath.Join(d.cluster.Dir, release))
	}
	return err
}

func (d *demo) breakAndRepair(ctx context.Context) error {
	d.screen.print("Someone adds v4, trims storedVersions by hand with no migration, and drops v3.")
	if err := d.applyRelease(ctx, "v3", "v4"); err != nil {
		return err
	}
	if _, err := d.cluster.Kubectl(ctx, "patch", "crd", d.crd.Name(), "--subresource=status", "--type=merge", "-p", `{"status":{"storedVersions":["v4"]}}`); err != nil {
		return err
	}
	if err := d.applyRelease(ctx, "v4"); err != nil {
		return err
	}
	if err := harness.Poll(ctx, harness.Timeout, func(ctx context.Context) error {
		if _, err := d.cluster.Snapshot(ctx, d.crd.GVR("v4")); !strings.Contains(fmt.Sprint(err), "invalid group/version") {
			return errors.New("the Widgets are not stranded yet")
		}
		return nil
	}); err != nil {
		return err
	}
	if err := d.runPlugin(ctx, 0, "status"); err != nil {
		return err
	}
	if err := d.runPlugin(ctx, 0, "repair", d.crd.Name(), quickSettle); err != nil {
		return err
	}
	return d.cluster.ExpectStored(ctx, d.crd.Prefix(), map[string]int{d.crd.APIVersion("v4"): d.widgets})
}
