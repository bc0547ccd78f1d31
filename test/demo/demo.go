package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/svm-controller/svm-controller/internal/migrate/svmclient"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

const (
	oldKey    = "k1"
	namespace = "demo"

	request = `apiVersion: svm.dev/v1
kind: StorageVersionMigration
metadata: {name: %s}
spec:
  resource: %s
`
)

type demo struct {
	options
	screen *screen

	cluster         *harness.Cluster
	crd             harness.Widgets
	controller      *harness.Process
	plugin          string
	keyFile, newKey string
	before          harness.Snapshot
	drawn           picture
}

func (d *demo) run(ctx context.Context) error {
	defer func() {
		if d.cluster != nil {
			d.cluster.Close()
		}
	}()
	steps := []struct {
		title string
		do    func(context.Context) error
	}{
		{"Start etcd and kube-apiserver (the first run fetches and builds them)", d.start},
		{"Upgrade a CRD with nobody at a terminal", d.unattended},
		{"Store objects, then change the storage version", d.makeStale},
		{"Check a file that has a new secret under the old key's name", d.checkBadFile},
		{"Rotate the key, with the plugin", d.pictured(d.rotate)},
		{"Migrate the Widgets, with the controller", d.migrateWidgets},
		{"Look into etcd again", d.lookAgain},
		{"Upgrade to a release that shares no version with the installed one", d.pictured(d.upgrade)},
		{"Break the CRD, and repair it", d.breakAndRepair},
	}
	for i, step := range steps {
		d.screen.heading(fmt.Sprintf("%d/%d  %s", i+1, len(steps), step.title))
		if err := step.do(ctx); err != nil {
			if d.controller != nil {
				return fmt.Errorf("%w\n%s", err, d.controller.Tail())
			}
			return err
		}
	}
	if d.picture != "" {
		if err := os.WriteFile(d.picture, d.drawn.svg(), 0o644); err != nil {
			return err
		}
	}
	if d.keep {
		d.screen.heading("The cluster is still running. Ctrl-C here removes it. In another terminal:")
		return d.waitForUser(ctx)
	}
	return nil
}

// pictured puts what a step prints into the picture.
func (d *demo) pictured(step func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		d.drawn.folder = d.cluster.Dir
		d.screen.picture = &d.drawn
		defer func() { d.screen.picture = nil }()
		return step(ctx)
	}
}

func (d *demo) start(ctx context.Context) (err error) {
	if d.cluster, err = harness.Start(ctx, harness.Options{Encryption: harness.EncryptSecrets(oldKey), NoAudit: true}); err != nil {
		return err
	}
	version, err := d.cluster.Kube.Discovery().ServerVersion()
	if err != nil {
		return err
	}
	d.screen.print("Kubernetes %s.%s is at %s.", version.Major, version.Minor, d.cluster.Config.Host)
	d.screen.command("kubectl apply -k deploy/crd && kubectl apply -k deploy/rbac")
	if err := d.cluster.Install(ctx); err != nil {
		return err
	}
	if d.plugin, err = harness.PluginBinary(); err != nil {
		return err
	}
	_, err = harness.ControllerBinary()
	return err
}

func (d *demo) makeStale(ctx context.Context) (err error) {
	c := d.cluster
	if d.crd, err = c.InstallWidgets(ctx, harness.Widgets{Group: "example.com"}); err != nil {
		return err
	}
	d.screen.print("Creating %d Widgets in v1, then making v2 the storage version.", d.widgets)
	if err := c.SeedWidgets(ctx, d.crd, namespace, d.widgets); err != nil {
		return err
	}
	if err := c.SetStorageVersion(ctx, d.crd, "v2"); err != nil {
		return err
	}
	d.screen.print("Creating %d Secrets under the key %s.", d.secrets, oldKey)
	if err := c.SeedSecrets(ctx, namespace, d.secrets, 1024); err != nil {
		return err
	}
	d.keyFile = filepath.Join(c.Dir, "encryption.yaml")
	if err := os.WriteFile(d.keyFile, []byte(harness.EncryptSecrets(oldKey)), 0o600); err != nil {
		return err
	}
	if d.before, err = c.Snapshot(ctx, harness.Secrets); err != nil {
		return err
	}
	return d.showEtcd(ctx)
}

func (d *demo) migrateWidgets(ctx context.Context) (err error) {
	d.screen.command("svm-controller &")
	if d.controller, err = d.cluster.StartController(ctx); err != nil {
		return err
	}
	return d.migrate(ctx, "upgrade-widgets", "{group: "+d.crd.Group+", resource: widgets}")
}

func (d *demo) migrate(ctx context.Context, name, spec string) error {
	manifest := fmt.Sprintf(request, name, spec)
	d.screen.command("kubectl apply -f - <<EOF\n" + manifest + "EOF")
	path, err := d.cluster.WriteFile(name+"-*.yaml", []byte(manifest))
	if err != nil {
		return err
	}
	if _, err := d.cluster.Kubectl(ctx, "apply", "-f", path); err != nil {
		return err
	}
	ctx, cancel := d.controller.WhileRunning(ctx)
	defer cancel()
	migration, err := d.cluster.WaitFor(ctx, name, func(m *harness.Migration) bool {
		if reason, _ := svmclient.State(m.Status); reason != "" {
			counts := m.Status.Counts
			d.screen.progress(harness.Done(counts), counts.Total, reason)
		}
		return m.Status.Phase == svmv1.PhaseSucceeded
	})
	d.screen.endProgress()
	if err != nil {
		return err
	}
	status := migration.Status
	d.screen.print("%s in %s: %d rewritten, %d failed. Assurance: %s.", status.Phase,
		status.CompletionTime.Sub(migration.CreationTimestamp.Time), status.Counts.Rewritten, status.Counts.Failed, status.Assurance)
	return nil
}

func (d *demo) lookAgain(ctx context.Context) error {
	c := d.cluster
	if err := errors.Join(
		d.showEtcd(ctx),
		c.ExpectStored(ctx, harness.SecretsPrefix, map[string]int{d.newKey: d.secrets}),
		c.ExpectStored(ctx, d.crd.Prefix(), map[string]int{d.crd.APIVersion("v2"): d.widgets}),
	); err != nil {
		return err
	}
	after, err := c.Snapshot(ctx, harness.Secrets)
	if err != nil {
		return err
	}
	if d.before.Diff(after) != "" {
		return errors.New("the migration changed the Secrets")
	}
	d.screen.print("\nApart from its resourceVersion, every Secret reads as it did before.")
	d.screen.command("kubectl get svm")
	table, err := c.Kubectl(ctx, "get", "svm")
	d.screen.print("%s", table)
	return err
}

func (d *demo) showEtcd(ctx context.Context) error {
	secrets, secretsErr := d.cluster.Forms(ctx, harness.SecretsPrefix)
	widgets, widgetsErr := d.cluster.Forms(ctx, d.crd.Prefix())
	crd, crdErr := d.cluster.CRD(ctx, d.crd.Name())
	if err := errors.Join(secretsErr, widgetsErr, crdErr); err != nil {
		return err
	}
	const row = "  %-8s  %-7s %6d   %-7s %6d"
	d.screen.print("\netcd holds:")
	d.screen.print(row, "Secrets", "key "+oldKey, secrets[oldKey], "new key", secrets[d.newKey])
	d.screen.print(row+"   storedVersions: [%s]", "Widgets", "v1", widgets[d.crd.APIVersion("v1")], "v2", widgets[d.crd.APIVersion("v2")],
		strings.Join(crd.Status.StoredVersions, ", "))
	return nil
}

func (d *demo) waitForUser(ctx context.Context) error {
	kubectl, err := harness.KubernetesBinary(ctx, "kubectl")
	if err != nil {
		return err
	}
	d.screen.print("export KUBECONFIG=%q\nexport PATH=\"%s:%s:$PATH\"\nkubectl svm status\nkubectl svm inspect --encryption-config %q --etcd-servers %s",
		d.cluster.Kubeconfig, filepath.Dir(d.plugin), filepath.Dir(kubectl), d.keyFile, d.cluster.EtcdURL)
	<-ctx.Done()
	return nil
}
