package assurance

import (
	"testing"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// Each case takes one piece of evidence away from a verified rotation.
func TestMigrationVerdict(t *testing.T) {
	uncounted := func(m *Migration) { m.CountedBy, m.Count = "", etcd.Count{} }
	restarted := func(m *Migration) { m.After.State = state(server(2, "sha256:a", 0)) }
	unexpected := func(m *Migration) { m.After.Expect = keyconfig.Expectation{} }
	unprobed := func(m *Migration) { m.After.WriteKeys = nil }
	undecided := func(m *Migration) { m.Count.Undecided = 1 }
	stale := func(m *Migration) { m.Count.Stale = 1 }
	versionUnseen := func(m *Migration) { m.Count.VersionUnseen = 3 }
	lateServer := func(m *Migration) { m.Before.Agreed = false }
	fileLoaded := func(m *Migration) { m.After.Expect.ConfigHash = "a" }
	older := func(m *Migration) { m.After.State, m.Before.Configs = state(wrote(server(1, "", 0), "", "k2")), nil }
	lists := func(kind verdict.Kind) func(*Migration) {
		return func(m *Migration) {
			m.Lists = verdict.Finding{Verdict: verdict.Unknown, Kind: kind, Message: "lists may lack objects"}
		}
	}
	lostEtcd, restored := lists(apiservers.KindListsUnproven), lists(apiservers.KindCacheDiffers)
	customResource := func(m *Migration) { m.After.StorageVersion, m.Before.Version = "v2", "" }
	throughAPI := func(m *Migration) { m.CountedBy = ThroughAPI }
	type changes []func(*Migration)
	for name, test := range map[string]struct {
		changes
		level Level // Empty if the work must start over.
		says  string
	}{
		"counted":                        {nil, Verified, "the API server writes aescbc:k2, and nothing is stale"},
		"one object is stale":            {changes{stale}, Assumed, "1 of 3 objects"},
		"one object is in doubt":         {changes{undecided}, Agreed, "of 1 object could not be told"},
		"nothing was counted":            {changes{unexpected, unprobed, uncounted}, Agreed, "kept one storage version and one write key"},
		"the write key was not seen":     {changes{unprobed}, Assumed, "hid the write key"},
		"the file vouches for the key":   {changes{unprobed, fileLoaded}, Verified, "writes k2"},
		"no key to count against":        {changes{unexpected, unprobed}, Agreed, "write key is not known"},
		"versions are hidden":            {changes{unexpected, versionUnseen}, Agreed, "stored version of 3"},
		"only the key was asked about":   {changes{versionUnseen}, Verified, "keys, not storage versions"},
		"counted through the API":        {changes{throughAPI}, Verified, "read counters"},
		"the same, after etcd was away":  {changes{throughAPI, lostEtcd}, Assumed, "lists may lack objects"},
		"no count, after etcd was away":  {changes{uncounted, lostEtcd}, Assumed, "lists may lack objects"},
		"in etcd, after it was away":     {changes{lostEtcd}, Verified, "in etcd"},
		"in etcd, after a restore":       {changes{restored}, Verified, "in etcd"},
		"the same, with versions hidden": {changes{restored, customResource, versionUnseen}, Assumed, "lists may lack objects"},
		"the counters name the key":      {changes{unexpected, unprobed, uncounted, func(m *Migration) { m.KeyInUse = aescbc("k1") }}, Agreed, "wrote aescbc:k1 throughout"},
		"a server is missing":            {changes{func(m *Migration) { m.After.State.Gap = "1 of 2" }}, Assumed, "1 of 2"},
		"a late server, and a count":     {changes{lateServer}, Verified, "nothing is stale"},
		"a late server, and no count":    {changes{lateServer, uncounted}, Assumed, "when the migration began"},
		"shared counters, and a count":   {changes{older}, Verified, "nothing is stale"},
		"shared counters, and no count":  {changes{older, uncounted}, Assumed, "all resources together"},
		"no hash is shown":               {changes{older, unexpected, fileLoaded}, Assumed, "no hash"},
		"a restart, and a count":         {changes{restarted}, Verified, "nothing is stale"},
		"a restart, and no count":        {changes{restarted, uncounted}, "", "restarted"},
		"a restart, and a stale object":  {changes{restarted, stale}, "", "restarted"},
		"another key":                    {changes{func(m *Migration) { m.After.WriteKeys = writing("k1") }}, "", "write key changed"},
		"metrics were withdrawn":         {changes{func(m *Migration) { m.After.State.NoMetrics = true }}, "", "no longer be checked"},
	} {
		observation := Observation{Subject: secrets(keyconfig.Expectation{KeyName: "k2"}), State: state(server(1, "sha256:a", 0)), WriteKeys: writing("k2")}
		m := Migration{Before: observation.Fingerprint(), After: observation, Count: etcd.Count{Objects: 3}, CountedBy: InEtcd}
		m.Lists.Verdict = verdict.Fine
		for _, change := range test.changes {
			change(&m)
		}
		v := m.Conclude()
		if v.Level != test.level {
			t.Errorf("%s: got %+v, want the level %q", name, v, test.level)
		}
		expectText(t, name, v.Redo+v.Reason, test.says)
	}
}
