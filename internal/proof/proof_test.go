package proof

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/apiservers"
	"github.com/svm-controller/svm-controller/internal/catalog"
	"github.com/svm-controller/svm-controller/internal/census"
)

func server(started float64, config string, reloads int) apiservers.Server {
	return apiservers.Server{Signals: apiservers.Signals{Started: started, ConfigHash: config, Reloads: reloads}}
}

func survey(servers ...apiservers.Server) *apiservers.Survey {
	return &apiservers.Survey{Servers: servers}
}

func keys(names ...string) (each [][]apiservers.Key) {
	for _, name := range names {
		each = append(each, []apiservers.Key{{Provider: "aescbc", Name: name}})
	}
	return each
}

func expectText(t *testing.T, name, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) || (got == "") != (want == "") {
		t.Errorf("%s: got %q, want %q", name, got, want)
	}
}

func TestWaiting(t *testing.T) {
	pair := survey(server(1, "sha256:a", 0), server(2, "sha256:b", 0))
	expect := func(e Expectation) Subject { return Subject{Expect: e} }
	widgets := Subject{Resource: catalog.Resource{GVR: schema.GroupVersionResource{Group: "x.io", Version: "v1", Resource: "widgets"}, Kind: "Widget"}, StorageVersion: "v2"}
	v2 := census.VersionHash(schema.GroupVersionKind{Group: "x.io", Version: "v2", Kind: "Widget"})
	for name, test := range map[string]struct {
		facts
		want string
	}{
		"an upgrade":                  {facts{versions: []string{"old", "new"}}, "different versions"},
		"a version that one lacks":    {facts{versions: []string{"same", notServed}}, "1 of 2 API servers serves"},
		"a CRD that one has not seen": {facts{Subject: widgets, versions: []string{v2, "old"}}, "1 of 2 API servers stores widgets.x.io as v2"},
		"an unserved storage version": {facts{Subject: widgets, versions: []string{"", ""}}, ""},
		"different keys":              {facts{writeKeys: keys("k1", "k2")}, "different keys"},
		"one on the expected key":     {facts{Subject: expect(Expectation{KeyName: "k2"}), writeKeys: keys("k1", "k2")}, "1 of 2 API servers writes k2"},
		"another provider":            {facts{Subject: expect(Expectation{KeyName: "k2", Provider: "aesgcm"}), writeKeys: keys("k2", "k2")}, "0 of 2"},
		"another layout":              {facts{Subject: expect(Expectation{KeyName: "k2", ConfigHash: "c"}), writeKeys: keys("k2", "k2")}, ""},
		"only a hash":                 {facts{Subject: expect(Expectation{ConfigHash: "A"}), writeKeys: keys("k2", "k2")}, "1 of 2 API servers has loaded"},
	} {
		test.survey = pair
		expectText(t, name, test.target().Waiting, test.want)
	}
}

func TestMoved(t *testing.T) {
	start := facts{survey: survey(server(1, "a", 0)), versions: []string{"v1"}, writeKeys: keys("k1")}
	for name, test := range map[string]struct {
		facts
		want string
	}{
		"a plain restart":        {facts{survey: survey(server(2, "a", 0))}, ""},
		"metrics were withdrawn": {facts{survey: &apiservers.Survey{Servers: make([]apiservers.Server, 1), Blind: true}}, ""},
		"a new version":          {facts{survey: start.survey, versions: []string{"v2"}}, "storage version"},
		"a new key":              {facts{survey: start.survey, writeKeys: keys("k2")}, "aescbc:k1 to aescbc:k2"},
		"a new file":             {facts{survey: survey(server(2, "b", 0))}, "configuration changed"},
		"no file any more":       {facts{survey: survey(server(2, "", 0))}, "configuration changed"},
		"there and back":         {facts{survey: survey(server(1, "a", 2))}, "reloaded"},
	} {
		expectText(t, name, new(Prover).Moved(start.target().Mark, test.target()), test.want)
	}
	expectText(t, "a damaged mark", new(Prover).Moved("{", start.target()), "cannot be read")
}

func TestAssurance(t *testing.T) {
	one, k2 := survey(server(1, "a", 0)), Subject{Expect: Expectation{KeyName: "k2"}}
	clean := evidence{source: "in etcd", key: keys("k2")[0][0], Count: census.Count{Objects: 3}}
	doubtful, none := clean, evidence{missing: "not counted"}
	doubtful.Undecided = 1
	for name, test := range map[string]struct {
		facts
		evidence
		want string
	}{
		"counted":             {facts{Subject: k2, survey: one, writeKeys: keys("k2")}, clean, verified},
		"left in doubt":       {facts{Subject: k2, survey: one, writeKeys: keys("k2")}, doubtful, agreed},
		"write key not seen":  {facts{Subject: k2, survey: one}, clean, assumed},
		"no expectation":      {facts{survey: one}, none, agreed},
		"a server is missing": {facts{Subject: k2, survey: &apiservers.Survey{Servers: one.Servers, Gap: "1 of 2"}, writeKeys: keys("k2")}, clean, assumed},
		"no hash is shown":    {facts{Subject: Subject{Expect: Expectation{ConfigHash: "a"}}, survey: survey(server(1, "", 1)), writeKeys: keys("k2")}, clean, assumed},
	} {
		if v := test.verdict(mark{Agreed: true}, test.target(), test.evidence); v.Assurance != test.want || v.Reason == "" {
			t.Errorf("%s: got %s (%s), want %s", name, v.Assurance, v.Reason, test.want)
		}
	}
}

func TestNothingIsSkippedForAKeyWhoseProviderIsUnknown(t *testing.T) {
	// Without a fleet, any attempt to read etcd panics.
	prover := &Prover{etcd: &census.Etcd{}}
	if current, err := prover.Current(t.Context(), Subject{}, Target{writeKey: apiservers.Key{Name: "k"}}); current != nil || err != nil {
		t.Errorf("got a test for current objects, or the error %v", err)
	}
}
