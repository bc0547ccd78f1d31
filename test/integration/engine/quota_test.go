package engine_test

import (
	"testing"

	"github.com/svm-controller/svm-controller/pkg/migrator"
	"github.com/svm-controller/svm-controller/test/harness"
)

const (
	etcdQuota   = 64 << 20
	secretCount = 400
	secretBytes = 40 << 20 / secretCount
)

func nearlyFullEtcd(t *testing.T, compactionInterval string) *fixture {
	t.Helper()
	f := setUpAlone(t, harness.Options{
		Encryption: harness.EncryptSecrets("k1"), EtcdQuotaBytes: etcdQuota, NoAudit: true,
		APIServerFlags: []string{"--etcd-compaction-interval=" + compactionInterval},
	})
	f.SeedSecrets("default", secretCount, secretBytes)
	f.RotateKeys(harness.EncryptSecrets("k2", "k1"))
	return f
}

func TestQuotaIsRespected(t *testing.T) {
	f := nearlyFullEtcd(t, "3s")
	f.options.EtcdQuotaBytes = etcdQuota
	status := f.run(migrator.ReasonMigrated, requestFor(harness.Secrets))
	f.await(migrator.ReasonWaitingForCompaction, "of 64 MiB")
	f.expectCounts(status, migrator.Counts{Total: secretCount, Rewritten: secretCount})
	f.ExpectStored(harness.SecretsPrefix, map[string]int{"k2": secretCount})
	if alarms := f.Alarms(); len(alarms) > 0 {
		t.Errorf("etcd raised %v", alarms)
	}
}

func TestFullEtcdStopsTheWrites(t *testing.T) {
	f := nearlyFullEtcd(t, "0")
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
