package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/svm-controller/svm-controller/test/harness"
)

func (d *demo) startPlugin(args ...string) (*harness.Process, error) {
	d.screen.command("kubectl svm " + strings.Join(args, " "))
	cmd, err := d.cluster.PluginCommand(d.cluster.Config, args...)
	if err != nil {
		return nil, err
	}
	cmd.Dir = d.cluster.Dir
	return d.cluster.StartProcess("kubectl-svm", cmd)
}

func (d *demo) showResult(ctx context.Context, plugin *harness.Process, wantExitCode int) error {
	result, err := plugin.Wait(ctx)
	if err != nil {
		return err
	}
	if result.ExitCode != wantExitCode {
		return fmt.Errorf("the plugin should exit with %d, but gave %s", wantExitCode, result)
	}
	d.screen.print("%s", result.Stdout)
	return nil
}

func (d *demo) checkBadFile(ctx context.Context) error {
	regenerated := strings.Replace(harness.EncryptSecrets(oldKey), harness.AESCBC(oldKey).Secret(), harness.AESCBC("another").Secret(), 1)
	if err := os.WriteFile(filepath.Join(d.cluster.Dir, "next.yaml"), []byte(regenerated), 0o600); err != nil {
		return err
	}
	return d.runPlugin(ctx, 1, "check", "--encryption-config", "next.yaml", "--etcd-servers", d.cluster.EtcdURL)
}

// rotate does what a --deploy command would, whenever the plugin asks for it.
func (d *demo) rotate(ctx context.Context) error {
	plugin, err := d.startPlugin("rotate", "--encryption-config", filepath.Base(d.keyFile))
	if err != nil {
		return err
	}
	shown := 0
	err = harness.Poll(ctx, harness.Timeout, func(context.Context) error {
		exited := plugin.Exited()
		for line := range strings.Lines(plugin.Logs()[shown:]) {
			if !strings.HasSuffix(line, "\n") {
				break
			}
			shown += len(line)
			if err := d.follow(ctx, line); err != nil {
				return harness.Permanent(err)
			}
		}
		if !exited {
			return fmt.Errorf("the rotation has not ended:\n%s", plugin.Tail())
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := d.showResult(ctx, plugin, 0); err != nil {
		return err
	}
	stored, err := d.cluster.Stored(ctx, harness.SecretsPrefix)
	if err != nil {
		return err
	}
	if d.newKey = stored[0].KeyName; d.newKey == oldKey {
		return fmt.Errorf("%s is still under the old key", stored[0].Key)
	}
	return nil
}

func (d *demo) follow(ctx context.Context, line string) error {
	if strings.HasPrefix(line, "Stage ") {
		d.screen.print("%s", line)
	}
	if !strings.HasPrefix(line, "Now copy") {
		return nil
	}
	d.screen.write("  The demo copies the file to kube-apiserver, and restarts it.")
	text, err := os.ReadFile(d.keyFile)
	if err != nil {
		return err
	}
	return d.cluster.RotateKeys(ctx, string(text))
}
