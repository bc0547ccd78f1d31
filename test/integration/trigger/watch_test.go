package trigger_test

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

func TestOnlyAChangedWriteKeyIsMigrated(t *testing.T) {
	c := newCluster(t, harness.Options{Encryption: harness.EncryptSecrets("k1")})
	c.SeedSecrets("team", 30, 16)
	c.start()
	deploy := func(keys ...string) {
		t.Helper()
		var before record
		c.awaitRecord(func(r record) bool { before = r; return len(r.Encryption) > 0 })
		c.RotateKeys(harness.EncryptSecrets(keys...))
		c.awaitRecord(func(r record) bool {
			return !slices.Equal(r.Encryption["configHash"], before.Encryption["configHash"]) && len(r.Waiting)+len(r.Started) == 0
		})
	}

	deploy("k1", "k2")
	c.expectMigrations("", 0)

	deploy("k2", "k1")
	c.ExpectStored(harness.SecretsPrefix, map[string]int{"k2": 30})
	c.expectMigrations("", 1)
	found, err := c.migrationsOf(t.Context(), "secrets")
	c.Must(err)
	if m := found[0]; m.Spec.Encryption == nil || m.Spec.Encryption.KeyName != "k2" || m.Spec.Pace != svmv1.PaceGentle || m.Status.Assurance != svmv1.AssuranceVerified {
		t.Errorf("want a gentle migration that expects k2 and is Verified, got %+v: %+v", m.Spec, m.Status)
	}

	deploy("k2")
	c.expectMigrations("", 1)

	// At rest, a poll reads the servers' metrics and Leases, and writes nothing.
	c.awaitPass(time.Now())
	c.awaitPass(time.Now())
	rest := time.Now()
	c.awaitPass(rest)
	for _, e := range c.Audit(harness.ControllerUser) {
		if reads := e.Verb == "get" || e.Verb == "list"; e.Received.After(rest) && e.Verb != "watch" && (!reads || !slices.Contains([]string{"", "leases", "configmaps"}, e.ObjectRef.Resource)) {
			t.Errorf("an idle controller sent %+v", e)
		}
	}
}

func TestStandingAnswer(t *testing.T) {
	c := newCluster(t, harness.Options{APIServers: 2, NoAudit: true, Encryption: harness.EncryptSecrets("k1", "k2")})
	c.SeedSecrets("team", 5, 16)
	w := c.staleWidgets(harness.Widgets{})
	endpoint, config := c.NewEndpoint(), harness.Via(c.StartBalancer().URL, c.ControllerConfig())
	start := func() *harness.Process {
		return c.StartControllerAs(config, endpoint.Flags("--settle-period=1s", "--auto-trigger-poll-period=1s")...)
	}
	ours := regexp.MustCompile(`(?m)^svm_(storage|apiservers)_.*(secrets|widgets|agree).*$`)
	await := func(want ...string) (series string) {
		t.Helper()
		c.Eventually(func(ctx context.Context) error {
			body, err := endpoint.Get(ctx, c.Config.BearerToken, "/metrics", http.StatusOK)
			series = strings.Join(ours.FindAllString(body, -1), "\n")
			if at := slices.IndexFunc(want, func(part string) bool { return !strings.Contains(series, part) }); err == nil && at >= 0 {
				return fmt.Errorf("%s is not among\n%s", want[at], series)
			}
			return err
		})
		return series
	}
	secrets := func(state, assurance string) string {
		return fmt.Sprintf(`svm_storage_state{assurance=%q,group="",of="key",resource="secrets",state=%q} 1`, assurance, state)
	}
	widgets := func(state, assurance string) string {
		return fmt.Sprintf(`svm_storage_state{assurance=%q,group=%q,of="version",resource="widgets",state=%q} 1`, assurance, w.Group, state)
	}
	migrateTo := func(key string) {
		spec := harness.SpecFor(harness.Secrets)
		spec.Encryption = &svmv1.Encryption{KeyName: key}
		c.Migrate(spec)
	}

	controller := start()
	await(secrets("Unknown", ""), widgets("Stale", ""), `name="v1",of="version",resource="widgets",role="old"`, "svm_apiservers_agree 1")
	migrateTo("k1")
	c.Migrate(harness.SpecFor(w.GVR("")))
	before := await(secrets("Current", "Verified"), widgets("Current", "Agreed"), `name="aescbc:k1",of="key",resource="secrets",role="written"`)

	// The answer outlasts the controller and the migrations.
	c.Eventually(func(ctx context.Context) error {
		saved, err := c.Kube.CoreV1().ConfigMaps(harness.ControllerNamespace).Get(ctx, "svm-staleness", metav1.GetOptions{})
		if err == nil && !strings.Contains(saved.Data["record.json"], w.Name()) {
			return fmt.Errorf("the record is %s", saved.Data)
		}
		return err
	})
	controller.Kill()
	c.Kubectl("delete", "svm", "--all")
	controller = start()
	await(before)

	// It does not outlast a change that the controller was not there to see.
	controller.Kill()
	c.Must(c.Servers[0].RotateKeys(t.Context(), harness.EncryptSecrets("k2", "k1")))
	start()
	if series := await(`of="key",resource="secrets"`, "svm_apiservers_agree 0"); strings.Contains(series, secrets("Current", "Verified")) {
		t.Errorf("one server has another write key:\n%s", series)
	}
	c.Must(c.Servers[1].RotateKeys(t.Context(), harness.EncryptSecrets("k2", "k1")))
	c.SeedSecrets("new", 1, 16)
	await(secrets("Stale", ""), `name="aescbc:k1",of="key",resource="secrets",role="old"`, "svm_apiservers_agree 1")

	migrateTo("k2")
	if series := await(secrets("Current", "Verified"), `name="aescbc:k2",of="key",resource="secrets",role="written"`); strings.Contains(series, "k1") {
		t.Errorf("nothing is under k1 any more:\n%s", series)
	}
}
