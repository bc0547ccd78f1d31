package assurance

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/svm-controller/svm-controller/internal/apiservers"
	"github.com/svm-controller/svm-controller/internal/encryption"
	"github.com/svm-controller/svm-controller/internal/storage"
)

// Each case takes one piece of evidence away from a finished rotation to k2.
func TestVerifyReport(t *testing.T) {
	fresh := server(1, "sha256:a", 0)
	servers := func(servers ...apiservers.Server) func(*Inventory) {
		return func(in *Inventory) { in.Before, in.After = state(servers...), state(servers...) }
	}
	oldValues := map[encryption.Key][]string{aescbc("k1"): {"/registry/configmaps/a/b"}}
	failure := errors.New("it is down")
	for name, test := range map[string]struct {
		change func(*Inventory)
		want   Safety
		says   string
	}{
		"all is current":   {func(*Inventory) {}, Safe, ""},
		"a stale object":   {func(in *Inventory) { in.Resources[0].Count.Stale = 1 }, Unsafe, "stale objects: 1 of 3"},
		"one in doubt":     {func(in *Inventory) { in.Resources[0].Count.Undecided = 1 }, Unknown, "undecided objects"},
		"a failed count":   {func(in *Inventory) { in.Resources[0].Err = failure }, Unknown, "it is down"},
		"stale, then down": {func(in *Inventory) { in.Resources[0].Count.Stale, in.Resources[0].Err = 1, failure }, Unsafe, "stale objects"},
		"hidden versions": {func(in *Inventory) {
			in.Resources[0].Count.VersionUnseen, in.Resources[0].Expect = 3, encryption.Expectation{}
		}, Unknown, "cannot be seen"},
		"an upgrade":       {func(in *Inventory) { in.FromEtcd, in.Resources[0].VersionHashes = true, []string{"a", "b"} }, Unsafe, "different versions"},
		"unusable etcd":    {func(in *Inventory) { in.FromEtcd, in.EtcdErr = true, failure }, Unknown, "it is down"},
		"a failed search":  {func(in *Inventory) { in.FromEtcd, in.ElsewhereErr = true, failure }, Unknown, "rest of etcd"},
		"out of scope":     {func(in *Inventory) { in.FromEtcd, in.Elsewhere = true, oldValues }, Safe, "Not covered by this verdict"},
		"left out of file": {func(in *Inventory) { in.FromEtcd, in.Elsewhere, in.File = true, oldValues, &encryption.Config{} }, Unsafe, "under aescbc:k1"},
		"not in the API":   {func(in *Inventory) { in.Unreachable = []string{"ranges"} }, Unknown, "only --etcd-servers"},

		"a missing server":           {func(in *Inventory) { in.After.Gap = "1 of 2" }, Unknown, "1 of 2"},
		"a reload meanwhile":         {func(in *Inventory) { in.After.Servers[0].Reloads++ }, Unknown, "reloaded"},
		"a restart meanwhile":        {func(in *Inventory) { in.After.Servers[0].Started++ }, Unknown, "started or stopped"},
		"the old key is written":     {servers(wrote(fresh, "secrets", "k1")), Unsafe, "does not write k2"},
		"the old key, then a reload": {servers(wrote(server(1, "sha256:a", 1), "secrets", "k1")), Unknown, "only 0 of 1"},
		"a peer with the same file":  {servers(wrote(fresh, "secrets", "k2"), server(2, "sha256:a", 0)), Safe, ""},
		"a peer with another file":   {servers(wrote(fresh, "secrets", "k2"), server(2, "sha256:b", 0)), Unknown, "only 1 of 2"},
		"nothing written yet":        {servers(fresh), Safe, "No write under k2"},
		"the exact file is loaded":   {func(in *Inventory) { servers(fresh)(in); in.Resources[0].Expect.ConfigHash = "a" }, Safe, ""},
	} {
		subject := secrets(encryption.Expectation{KeyName: "k2"})
		in := Inventory{Scope: Scope{Subjects: []Subject{subject}}}
		servers(wrote(fresh, "secrets", "k2"))(&in)
		in.Before.Servers = slices.Clone(in.Before.Servers)
		in.Resources = []Counted{{Observation: Observation{Subject: subject, State: in.Before}, Count: storage.Count{Objects: 3}}}
		test.change(&in)
		r := in.Report()
		said := slices.Concat(r.Reasons, r.Warnings)
		for _, finding := range r.Resources {
			said = append(said, finding.Reasons...)
		}
		if r.Verdict != test.want {
			t.Errorf("%s: got %s, want %s", name, r.Verdict, test.want)
		}
		expectText(t, name, strings.Join(said, "; "), test.says)
	}
}
