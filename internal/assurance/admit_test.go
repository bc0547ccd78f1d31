package assurance

import (
	"testing"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

func TestGateBeforeTheFirstWrite(t *testing.T) {
	fine := verdict.Finding{Verdict: verdict.Fine}
	expectKey := func(name string) Subject { return secrets(keyconfig.Expectation{KeyName: name}) }
	one := state(wrote(server(1, "sha256:a", 0), "configmaps", "k2"))
	twoWithoutHash := state(wrote(server(1, "", 0), "", "k2"), wrote(server(2, "", 0), "", "k2"))
	noMetrics := apiservers.State{Servers: []apiservers.Server{{}}, NoMetrics: true, Gap: "/metrics is forbidden"}
	unreached := apiservers.State{Servers: one.Servers, Unreached: 1, Gap: "cp2 could not be reached"}
	for name, test := range map[string]struct {
		Observation
		lists verdict.Finding
		// agreed and assumed are part of the refusal at that least assurance, or empty for none.
		agreed, assumed string
	}{
		"one server":                       {Observation{State: one}, fine, "", ""},
		"the named key is written":         {Observation{Subject: expectKey("k2"), State: one, WriteKeys: writing("k2")}, fine, "", ""},
		"a server is out of reach":         {Observation{State: unreached}, fine, "EndpointSlice", ""},
		"no metrics":                       {Observation{Subject: expectKey("typo"), State: noMetrics}, fine, "minAssurance: Assumed", ""},
		"no metrics, and nothing to write": {Observation{State: noMetrics, NothingWritable: true}, fine, "/metrics", ""},
		"the named key does not show":      {Observation{Subject: expectKey("k2"), State: one}, fine, "cannot be shown to write k2", ""},
		"every object is refused":          {Observation{Subject: expectKey("k2"), State: one, NothingWritable: true}, fine, "", ""},
		"old servers, and no probe":        {Observation{State: twoWithoutHash}, fine, "hid the write key", ""},
		"old servers, and no objects":      {Observation{State: twoWithoutHash, NoObjects: true}, fine, "", ""},
		"no objects, and a known key":      {Observation{Subject: expectKey("k2"), State: one, NoObjects: true}, fine, "", ""},
		"no objects, and a misspelt key":   {Observation{Subject: expectKey("typo"), State: one, NoObjects: true}, fine, "typo", ""},
		"the cache differs from etcd": {
			Observation{State: one}, verdict.Finding{Verdict: verdict.Unknown, Kind: apiservers.KindCacheDiffers, Message: "restored"}, "restored", "restored",
		},
	} {
		for least, want := range map[Level]string{Agreed: test.agreed, Verified: test.agreed, Assumed: test.assumed} {
			got := ""
			if err := Gate(least).Pass("write", test.BeforeWriting(test.lists)...); err != nil {
				got = err.Error()
			}
			expectText(t, name+" at "+string(least), got, want)
		}
	}
}

func TestMayPrecedeReload(t *testing.T) {
	reloading := func(s apiservers.Server) apiservers.State {
		s.ReloadsItself = true
		return state(s)
	}
	encrypting := wrote(server(1, "sha256:a", 0), "secrets", "k1")
	unnamed := secrets(keyconfig.Expectation{})
	for name, test := range map[string]struct {
		Observation
		Outcomes
		want bool
	}{
		"nothing needed a write":       {Observation{Subject: unnamed, State: reloading(encrypting)}, Outcomes{Current: 100}, true},
		"one older object":             {Observation{Subject: unnamed, State: reloading(encrypting)}, Outcomes{Current: 100, Rewritten: 1}, true},
		"every object needed one":      {Observation{Subject: unnamed, State: reloading(encrypting)}, Outcomes{Rewritten: 100}, false},
		"the server does not reload":   {Observation{Subject: unnamed, State: state(encrypting)}, Outcomes{Current: 100}, false},
		"the key is named":             {Observation{Subject: secrets(keyconfig.Expectation{KeyName: "k1"}), State: reloading(encrypting)}, Outcomes{Current: 100}, false},
		"a CRD's new version":          {Observation{Subject: unnamed, State: reloading(encrypting)}, Outcomes{Current: 1, NewStorageVersion: true}, false},
		"a new version, in plain text": {Observation{Subject: Subject{Resource: resource("jobs.batch")}, State: reloading(encrypting)}, Outcomes{Current: 1, Rewritten: 9}, false},
		"encryption may be on its way": {Observation{Subject: Subject{Resource: resource("configmaps")}, State: reloading(encrypting)}, Outcomes{Current: 9}, true},
		"counters name no resource":    {Observation{Subject: unnamed, State: reloading(wrote(server(1, "", 0), "", "k1"))}, Outcomes{Current: 100, Rewritten: 1}, true},
	} {
		if got := test.MayPrecedeReload(test.Outcomes); got != test.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
