package trigger_test

import (
	"bytes"
	"context"
	"fmt"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/svm-controller/svm-controller/test/harness"
	"github.com/svm-controller/svm-controller/test/kmsplugin"
)

func TestMainPathKeyChange(t *testing.T) {
	w := harness.Widgets{Group: "keys.example.com"}
	encryption := func(newest ...harness.Key) string {
		return harness.Encrypt([]string{"secrets", "events", w.Name()}, append(newest, harness.AESCBC("k1"))...)
	}
	c := newCluster(t, harness.Options{Encryption: encryption()})
	c.InstallWidgets(w)
	c.SeedWidgets(w, "team", 3)
	c.SeedSecrets("team", 3, 16)
	c.Apply("---\n" + `{apiVersion: v1, kind: Event, metadata: {name: e, namespace: team}, involvedObject: {namespace: team}}`)
	rotate := func(keys ...harness.Key) {
		c.RotateKeys(encryption(keys...))
		// Before Kubernetes 1.34, a server reveals its key only by writing with it.
		c.SeedSecrets(harness.UniqueName("writer"), 1, 16)
	}
	awaitKey := func(key string) {
		t.Helper()
		c.awaitStored(harness.SecretsPrefix+"team/", key, 3)
		c.awaitStored(w.Prefix(), key, 3)
		c.awaitStored("/registry/events/team/", key, 1)
		c.awaitAllHandled()
	}
	include := "--auto-trigger-include=secrets,events,deployments.apps,*.example.com"

	controller := c.start(include)
	c.awaitRecord(func(r record) bool { return len(r.Encryption) > 0 })
	c.expectMigrations("", 0)

	rotate(harness.AESCBC("k2"))
	awaitKey("k2")
	c.expectMigrations("deployments.apps", 0)
	c.expectMigrations("secrets", 1)

	controller.Kill()
	rotate(harness.AESCBC("k3"), harness.AESCBC("k2"))
	controller = c.start(include)
	awaitKey("k3")

	// Restarts alone, of the server and of the controller, change nothing.
	c.Must(controller.Stop())
	rotate(harness.AESCBC("k3"), harness.AESCBC("k2"))
	c.start(include)
	c.awaitPass(time.Now())
	c.expectMigrations("secrets", 2)
}

func TestControlPlaneUpgrade(t *testing.T) {
	upgrade := harness.EmulatedUpgrade(t)
	c := newCluster(t, harness.Options{APIServerFlags: upgrade.FlagsBefore})
	c.Apply(upgrade.Manifest)
	c.ExpectStored(upgrade.Key, map[string]int{upgrade.Group + "/v1beta1": 1})
	controller := c.start()
	c.awaitAllHandled()
	c.expectMigrations("", 0)

	controller.Kill()
	c.Servers[0].Flags = upgrade.FlagsAfter
	c.Must(c.Servers[0].Restart(t.Context()))
	c.start()
	c.awaitStored(upgrade.Key, upgrade.Group+"/v1", 1)
	c.awaitAllHandled()
	c.expectMigrations(upgrade.Name(), 1)
	c.expectMigrations("secrets", 0)
}

func TestMigrateOnInstallThenKMSRotation(t *testing.T) {
	kms := kmsplugin.Start(t, "key-id-1")
	c := newCluster(t, harness.Options{Encryption: kms.EncryptSecrets("vault")})
	c.SeedSecrets("team", 3, 16)
	rotate := func(keyID string) {
		kms.Rotate(keyID)
		c.Must(c.Servers[0].Restart(t.Context())) // Sooner than its next poll of the plugin.
	}
	awaitKeyID := func(keyID string) {
		t.Helper()
		c.Eventually(func(ctx context.Context) error {
			stored, err := c.Etcd.Get(ctx, harness.SecretsPrefix, clientv3.WithPrefix())
			if err != nil {
				return err
			}
			for _, secret := range stored.Kvs {
				if !bytes.Contains(secret.Value, []byte(keyID)) {
					return fmt.Errorf("%s is not under %s", secret.Key, keyID)
				}
			}
			return nil
		})
		c.awaitAllHandled()
	}

	rotate("key-id-2")
	controller := c.start("--auto-trigger-migrate-on-install")
	awaitKeyID("key-id-2")
	for resource, want := range map[string]int{"secrets": 1, "deployments.apps": 1, "storageversionmigrations.svm.dev": 1, "events": 0, "bindings": 0} {
		c.expectMigrations(resource, want)
	}

	c.Must(controller.Stop())
	rotate("key-id-3")
	c.start("--auto-trigger-migrate-on-install", "--auto-trigger-include=secrets")
	awaitKeyID("key-id-3")
	c.expectMigrations("secrets", 2)
}
