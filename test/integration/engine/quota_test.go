package engine_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/svm-controller/svm-controller/pkg/migrator"
	"github.com/svm-controller/svm-controller/test/harness"
)

const (
	etcdQuota   = 64 << 20
	secretCount = 400
	secretBytes = 40 << 20 / secretCount
)

// nearlyFullEtcd cannot hold a second copy of its Secrets, and is compacted only by the test.
func nearlyFullEtcd(t *testing.T) *fixture {
	t.Helper()
	f := setUpAlone(t, harness.Options{
		Encryption: harness.EncryptSecrets("k1"), EtcdQuotaBytes: etcdQuota, NoAudit: true,
		// The watch cache then never learns of a compaction.
		APIServerFlags: []string{"--etcd-compaction-interval=0"},
	})
	f.SeedSecrets("default", secretCount, secretBytes)
	f.RotateKeys(harness.EncryptSecrets("k2", "k1"))
	return f
}

func TestQuotaIsRespected(t *testing.T) {
	f := nearlyFullEtcd(t)
	f.options.EtcdQuotaBytes = etcdQuota
	wait := f.start(requestFor(harness.Secrets))
	f.await(migrator.ReasonWaitingForCompaction, "of 64 MiB")
	f.Consistently(3*time.Second, func(ctx context.Context) error {
		forms, err := f.Cluster.Forms(ctx, harness.SecretsPrefix)
		if err == nil && (forms["k1"] == 0 || f.hasEnded()) {
			return fmt.Errorf("the migration did not wait for a compaction: etcd holds %v", forms)
		}
		return err
	})

	// etcd is compacted only while the migration asks for it, so writing on without asking would fill it.
	for ; !f.hasEnded(); time.Sleep(time.Second) {
		if seen := f.statuses(); seen[len(seen)-1].Reason == migrator.ReasonWaitingForCompaction {
			f.Must(f.Compact(t.Context()))
		}
	}
	f.expectCounts(f.expect(migrator.ReasonMigrated, wait), migrator.Counts{Total: secretCount, Rewritten: secretCount})
	f.ExpectStored(harness.SecretsPrefix, map[string]int{"k2": secretCount})
	if alarms := f.Alarms(); len(alarms) > 0 {
		t.Errorf("etcd raised %v", alarms)
	}
}

func TestFullEtcdStopsTheWrites(t *testing.T) {
	f := nearlyFullEtcd(t)
	dryRun := requestFor(harness.Secrets)
	dryRun.DryRun = true
	if growth := f.run(migrator.ReasonDryRunPassed, dryRun).ExpectedGrowthBytes; growth < 39<<20 || growth > 42<<20 {
		t.Errorf("expected growth = %d bytes, want about 40 MiB", growth)
	}

	status := f.run(migrator.ReasonEtcdFull, requestFor(harness.Secrets))
	f.expectText(status.Message, "database space exceeded")
	if stale := f.Forms(harness.SecretsPrefix)["k1"]; stale == 0 || status.Counts.Failed > 0 {
		t.Errorf("%d stale, counts %+v: want the rest left untried", stale, status.Counts)
	}
}
