package assurance

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// Each case takes one piece of evidence away from a finished rotation to k2.
func TestVerifyReport(t *testing.T) {
	fresh := server(1, "sha256:a", 0)
	servers := func(servers ...apiservers.Server) func(*Inventory) {
		return func(in *Inventory) { in.Before, in.After = state(servers...), state(servers...) }
	}
	oldValues := []etcd.Group{{Resource: schema.GroupResource{Resource: "configmaps"}, Form: etcd.Form{Key: aescbc("k1")}, Keys: []string{"/registry/configmaps/a/b"}}}
	reloaded := wrote(server(1, "sha256:a", 1), "secrets", "k1", "k2")
	proved := func(on apiservers.Server, key string) func(*Inventory) {
		return func(in *Inventory) {
			servers(reloaded)(in)
			in.Proofs = ParseWriteKeyProofs([]string{"damaged", Observation{Subject: in.Subjects[0], State: state(on), WriteKeys: writing(key)}.WriteKeyProof()})
		}
	}
	managedIn := func(version string) func(*Inventory) {
		return func(in *Inventory) {
			c := &in.Resources[0]
			c.Managers, c.VersionHashes = []crdmodel.Manager{{Name: "helm", Version: version}}, []string{etcd.VersionHash(schema.GroupVersionKind{Version: "v1", Kind: c.Resource.Kind})}
		}
	}
	failure := errors.New("it is down")
	for name, test := range map[string]struct {
		change func(*Inventory)
		want   verdict.Verdict
		says   string
	}{
		"all is current":   {func(*Inventory) {}, verdict.Fine, ""},
		"a stale object":   {func(in *Inventory) { in.Resources[0].Count.Stale = 1 }, verdict.Unsafe, "1 of 3 objects are stale"},
		"one in doubt":     {func(in *Inventory) { in.Resources[0].Count.Undecided = 1 }, verdict.Unknown, "1 of 3 objects could not be told"},
		"a failed count":   {func(in *Inventory) { in.Resources[0].Err = failure }, verdict.Unknown, "it is down"},
		"stale, then down": {func(in *Inventory) { in.Resources[0].Count.Stale, in.Resources[0].Err = 1, failure }, verdict.Unsafe, "objects are stale"},
		"hidden versions": {func(in *Inventory) {
			in.Resources[0].Count.VersionUnseen, in.Resources[0].Expect = 3, keyconfig.Expectation{}
		}, verdict.Unknown, "cannot be seen"},
		"an upgrade":      {func(in *Inventory) { in.FromEtcd, in.Resources[0].VersionHashes = true, []string{"a", "b"} }, verdict.Unsafe, "different versions"},
		"unusable etcd":   {func(in *Inventory) { in.FromEtcd, in.EtcdErr = true, failure }, verdict.Unknown, "it is down"},
		"a failed search": {func(in *Inventory) { in.FromEtcd, in.ElsewhereErr = true, failure }, verdict.Unknown, "rest of etcd"},
		"out of scope":    {func(in *Inventory) { in.FromEtcd, in.Elsewhere = true, oldValues }, verdict.Fine, "Not covered by this verdict"},
		"no objects":      {func(in *Inventory) { in.Resources[0].Count = etcd.Count{} }, verdict.Unknown, "no object was found"},
		"two providers": {func(in *Inventory) {
			in.Resources[0].Count.Forms = map[etcd.Form]int{{Key: aescbc("k2")}: 2, {Key: keyconfig.Key{Provider: "aesgcm", Name: "k2"}}: 1}
		}, verdict.Unknown, "--provider"},
		"another provider writes": {func(in *Inventory) {
			in.Resources[0].Count.Forms = map[etcd.Form]int{{Key: keyconfig.Key{Provider: "aesgcm", Name: "k2"}}: 3}
		}, verdict.Unsafe, "but aescbc:k2"},
		"a second secret": {func(in *Inventory) {
			in.After.Servers[0] = wrote(in.After.Servers[0], "secrets")
			in.After.Servers[0].Operations[apiservers.Series{Direction: apiservers.Reads, Prefix: "k2:", Failed: true}] = 1
		}, verdict.Unknown, "stands for two keys"},
		"one server cannot read":           {func(in *Inventory) { in.Resources[0].Reads = Reads{Failure: "b cannot read", ReadByOthers: true} }, verdict.Unsafe, "their keys differ"},
		"a manager on an old version":      {managedIn("v1beta1"), verdict.Unsafe, "helm (v1beta1)"},
		"a manager on the storage version": {managedIn("v1"), verdict.Fine, ""},
		"a failed discovery":               {func(in *Inventory) { in.FromEtcd, in.Undiscovered = true, []string{"/apis/apps/v1"} }, verdict.Unknown, "/apis/apps/v1"},
		"not in the API":                   {func(in *Inventory) { in.Unreachable = []string{"ranges"} }, verdict.Unknown, "only --etcd-servers"},

		"etcd goes away meanwhile":      {func(in *Inventory) { in.After.Servers[0].LostEtcd = true }, verdict.Unknown, "lost its connection"},
		"etcd was away before":          {func(in *Inventory) { in.Before.Servers[0].LostEtcd, in.After.Servers[0].LostEtcd = true, true }, verdict.Fine, ""},
		"a missing server":              {func(in *Inventory) { in.After.Gap = "1 of 2" }, verdict.Unknown, "1 of 2"},
		"a reload meanwhile":            {func(in *Inventory) { in.After.Servers[0].Reloads++ }, verdict.Unknown, "reloaded"},
		"a restart meanwhile":           {func(in *Inventory) { in.After.Servers[0].Started++ }, verdict.Unknown, "started or stopped"},
		"the old key is written":        {servers(wrote(fresh, "secrets", "k1")), verdict.Unsafe, "does not write k2"},
		"the old key, then a reload":    {servers(wrote(server(1, "sha256:a", 1), "secrets", "k1")), verdict.Unknown, "only 0 of 1"},
		"a peer with the same file":     {servers(wrote(fresh, "secrets", "k2"), server(2, "sha256:a", 0)), verdict.Fine, ""},
		"a peer with another file":      {servers(wrote(fresh, "secrets", "k2"), server(2, "sha256:b", 0)), verdict.Unknown, "only 1 of 2"},
		"nothing written yet":           {servers(fresh), verdict.Unknown, "only 0 of 1"},
		"writes from before a reload":   {servers(reloaded), verdict.Unknown, "only 0 of 1"},
		"a migration's proof":           {proved(reloaded, "k2"), verdict.Fine, ""},
		"a proof of the old key":        {proved(reloaded, "k1"), verdict.Unsafe, "but aescbc:k1"},
		"a proof from before a reload":  {proved(fresh, "k2"), verdict.Unknown, "only 0 of 1"},
		"a proof about another process": {proved(server(2, "sha256:a", 1), "k2"), verdict.Unknown, "only 0 of 1"},
		"the exact file is loaded":      {func(in *Inventory) { servers(fresh)(in); in.Resources[0].Expect.ConfigHash = "a" }, verdict.Fine, ""},
	} {
		subject := secrets(keyconfig.Expectation{KeyName: "k2"})
		in := Inventory{Scope: Scope{Subjects: []Subject{subject}}}
		servers(wrote(fresh, "secrets", "k2"))(&in)
		in.Before.Servers = slices.Clone(in.Before.Servers)
		in.Resources = []Counted{{Observation: Observation{Subject: subject, State: in.Before}, Count: etcd.Count{Objects: 3, Forms: map[etcd.Form]int{{Key: aescbc("k2")}: 3}}}}
		test.change(&in)
		r := in.Report()
		said := slices.Concat(r.Reasons, r.Warnings)
		for _, finding := range r.Resources {
			said = append(said, finding.Reasons...)
		}
		if r.Verdict != test.want {
			t.Errorf("%s: got %s, want %s", name, r.Verdict, test.want)
		}
		if refusal := (verdict.Gate{}).Pass("remove the key", r.Findings...); (refusal == nil) != (r.Verdict == verdict.Fine) {
			t.Errorf("%s: %s, but the gate says %v", name, r.Verdict, refusal)
		}
		expectText(t, name, strings.Join(said, "; "), test.says)
	}
}
