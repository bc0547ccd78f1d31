package assurance

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

type changeEdit func(*FileChange)

// running gives so many servers, which show a hash unless it is empty.
func running(n int, hash string) apiservers.State {
	var s apiservers.State
	for i := range n {
		s.Servers, s.Leases = append(s.Servers, wrote(server(float64(i+1), hash, 0), "secrets", "k1")), append(s.Leases, fmt.Sprint(i))
	}
	return s
}

func holding(sets ...etcd.ValueSet) changeEdit {
	return func(c *FileChange) { c.Stored = &etcd.Summary{Sets: sets, Servers: len(c.State.Servers)} }
}

func counting(count KeyCount) changeEdit {
	count.Resource = schema.GroupResource{Resource: "secrets"}
	return func(c *FileChange) { c.Counts = []KeyCount{count} }
}

func TestAFileIsSafeOnlyOnEvidence(t *testing.T) {
	const safe = ""
	readable := holding(setOf("secrets", "k1", etcd.Readable))
	underK1 := counting(KeyCount{Count: etcd.Count{Objects: 3, Stale: 3, Forms: map[etcd.Form]int{{Key: aescbc("k1")}: 3}}})
	inDoubt := counting(KeyCount{Count: etcd.Count{Objects: 3, Undecided: 1, Doubt: "traffic"}})
	one := func(c *FileChange) { c.State.Servers, c.State.Leases = c.State.Servers[:1], c.State.Leases[:1] }
	noLeases := func(c *FileChange) { one(c); c.State.Leases = nil }
	otherFile := func(c *FileChange) { c.State = running(2, "sha256:other") }
	noHash := func(c *FileChange) { c.State = running(2, "") }
	loaded := func(c *FileChange) { c.State = running(2, c.Next.Hash) }
	unencrypted := func(c *FileChange) { c.State = state(server(1, "", 0), server(2, "", 0)) }
	reloaded := func(c *FileChange) { c.State.Servers[0].Reloads = 1 }
	noServer := func(c *FileChange) { c.State = apiservers.State{} }
	outOfReach := func(c *FileChange) { c.Unreachable = []string{"ranges"} }
	unreached := func(c *FileChange) {
		c.State.Servers, c.State.Gap, c.State.Unreached = c.State.Servers[:1], "1 of 2", 1
	}
	plugin := func(err error) changeEdit {
		return func(c *FileChange) { c.Plugins = keyconfig.Plugins{"vault": err} }
	}
	trusted := func(c *FileChange) { c.CurrentTrusted = true }
	plain := holding(setOf("secrets", "identity", etcd.Readable))
	currentFinds := func(key string, state etcd.State) changeEdit {
		return func(c *FileChange) {
			c.StoredByCurrent = &etcd.Summary{Sets: []etcd.ValueSet{setOf("secrets", key, state)}}
		}
	}
	withoutFlag := func(c *FileChange) {
		c.State.Servers[1] = apiservers.Server{Settings: apiservers.Settings{Flagz: true}}
	}
	unlocated := func(unreadable bool) changeEdit {
		return func(c *FileChange) {
			c.Located = true
			c.Unlocated = []Unlocated{{Resource: schema.GroupResource{Resource: "secrets"}, Cause: "another place", Unreadable: unreadable}}
		}
	}
	undiscovered := func(c *FileChange) { c.Undiscovered = []string{"discovery of /api/v1 failed"} }
	misspelt := func(c *FileChange) {
		c.Unserved = []UnservedEntry{{Entry: schema.GroupResource{Resource: "pod"}, Nearest: "pods"}}
	}
	for _, test := range []struct {
		current, next string
		edits         []changeEdit
		want          verdict.Verdict
		mention       string
	}{
		{"secrets=k1", "secrets=k1,k2", nil, verdict.Fine, safe},
		{"secrets=k1", "secrets=k1,k2", []changeEdit{inDoubt, outOfReach}, verdict.Fine, safe},
		{"secrets=k1", "secrets=k1,k2", []changeEdit{noHash}, verdict.Unknown, "no hash shows"},
		{"secrets=k1", "secrets=k1,k2", []changeEdit{noHash, trusted}, verdict.Fine, safe},
		{"secrets=k1", "secrets=k1,k2", []changeEdit{otherFile, trusted}, verdict.Unknown, "another file"},
		{"secrets=k1", "secrets=k1,k2", []changeEdit{noHash, readable, currentFinds("k1", etcd.Readable)}, verdict.Fine, safe},
		{"secrets=k1*", "secrets=k1,k1*", []changeEdit{noHash, readable, currentFinds("k1", etcd.WrongKey)}, verdict.Unsafe, "not shown to be the API servers'"},
		{"secrets=k1", "secrets=k1,k2", []changeEdit{noHash, readable, currentFinds("vault@", etcd.NotTried)}, verdict.Unknown, "--use-kms"},
		{"secrets=k1,identity", "secrets=k1,k2,identity", []changeEdit{noHash, plain, currentFinds("identity", etcd.Readable)}, verdict.Unknown, "nothing is stored under"},
		{"secrets=identity", "secrets=identity,k1", []changeEdit{noServer, plain, currentFinds("identity", etcd.Readable)}, verdict.Fine, safe},
		{"secrets=k2,k1", "secrets=k2,k1,k3", []changeEdit{noHash, readable, currentFinds("k1", etcd.Readable)}, verdict.Unknown, "which the current file does not"},
		{"secrets=identity,k1", "secrets=k1,identity", []changeEdit{withoutFlag}, verdict.Unsafe, "--encryption-provider-config"},
		{"secrets=k1", "secrets=k1,k2", []changeEdit{readable, unlocated(false)}, verdict.Unknown, "another place"},
		{"secrets=k1", "secrets=k1,k2", []changeEdit{readable, unlocated(true)}, verdict.Fine, safe},
		{"secrets=k1", "secrets=k1,k2", []changeEdit{holding(), unlocated(true)}, verdict.Unknown, "another place"},
		{"", "secrets=k2", []changeEdit{noServer, holding(setOf("pods", "identity", etcd.Readable))}, verdict.Unknown, "another etcd"},
		{"secrets=k1", "secrets=k1,k2", []changeEdit{undiscovered}, verdict.Unknown, "/api/v1"},
		{"secrets=k1", "secrets=k1,k2", []changeEdit{otherFile}, verdict.Unknown, "another file"},
		{"secrets=k1", "secrets=k1,k2", []changeEdit{otherFile, readable}, verdict.Fine, safe},
		{"secrets=k1", "secrets=k1,k2", []changeEdit{counting(KeyCount{Unreadable: "a/b cannot be read"})}, verdict.Unknown, "a/b"},
		{"secrets=k1,k2", "secrets=k2,k1", nil, verdict.Fine, safe},
		{"secrets=k1", "secrets=k2,k1", nil, verdict.Unsafe, "A stage was skipped"},
		{"secrets=k1", "secrets=k2,k1", []changeEdit{one}, verdict.Fine, safe},
		{"secrets=k1", "secrets=k2,k1", []changeEdit{noLeases}, verdict.Unknown, "several API servers"},
		{"secrets=k1", "secrets=k1 pods=k1,identity", nil, verdict.Unsafe, "writes pods under aescbc:k1"},
		{"secrets=k1", "secrets=k1 pods=identity,k1", nil, verdict.Fine, safe},
		{"secrets=k1", "secrets,pods=k1", []changeEdit{one}, verdict.Unsafe, "Add identity"},
		{"secrets=k1", "secrets=k2", []changeEdit{one}, verdict.Unsafe, "write secrets under aescbc:k1"},
		{"secrets=k1", "secrets=k1*", []changeEdit{one}, verdict.Unsafe, "another secret"},
		{"secrets=k1", "secrets=k1*,k1", []changeEdit{one}, verdict.Unsafe, "one in 256"},
		{"secrets,pods=k1", "secrets=k1", []changeEdit{one}, verdict.Unsafe, "decrypt them first"},
		{"*.*=k1", "pods=identity *.*=k1", []changeEdit{one}, verdict.Unsafe, "write pods under"},
		{"*.*=k1", "*.=k1", []changeEdit{one}, verdict.Unsafe, "write *.* under"},
		{"secrets=k2,k1", "secrets=k2", nil, verdict.Fine, safe},
		{"secrets=k2,k1", "secrets=k2", []changeEdit{underK1}, verdict.Unsafe, "3 of 3 objects stored under aescbc:k1"},
		{"secrets=k2,k1", "secrets=k2", []changeEdit{inDoubt}, verdict.Unknown, "traffic"},
		{"secrets=k2,k1", "secrets=k2", []changeEdit{outOfReach}, verdict.Unknown, "ranges"},
		{"secrets=k2,k1", "secrets=k2", []changeEdit{unreached}, verdict.Unknown, "reaches every API server"},
		{"secrets=k2,k1", "secrets=k2", []changeEdit{unreached, holding(setOf("secrets", "k2", etcd.Readable))}, verdict.Unknown, "1 of 2"},
		{"secrets=k1", "secrets=k1,k2", []changeEdit{unreached}, verdict.Unknown, "1 of 2"},
		{"secrets=k2,k1", "secrets=k2", []changeEdit{noHash}, verdict.Unsafe, "writes under aescbc:k1"},
		{"secrets=k1,k1*", "secrets=k1", []changeEdit{underK1}, verdict.Unknown, "another secret"},
		{"secrets=k2", "secrets=k2", []changeEdit{noHash, underK1}, verdict.Unsafe, "lacks that key"},
		{"secrets=k1", "secrets,pod=k1", []changeEdit{misspelt}, verdict.Unknown, "Did you mean pods"},
		{"secrets,pod=k1", "secrets=k1", []changeEdit{misspelt}, verdict.Fine, safe},
		{"", "secrets=k1", nil, verdict.Unknown, "only the names"},
		{"", "secrets=k1", []changeEdit{loaded}, verdict.Fine, safe},
		{"", "secrets=identity,k1", []changeEdit{unencrypted}, verdict.Fine, safe},
		{"", "secrets=k1,identity", []changeEdit{unencrypted}, verdict.Unsafe, "A stage was skipped"},
		{"", "secrets=k1,k2", []changeEdit{readable}, verdict.Fine, safe},
		{"", "secrets=k2,k1", []changeEdit{readable}, verdict.Unknown, "--current"},
		{"", "secrets=k2,k1", []changeEdit{one, readable}, verdict.Fine, safe},
		{"", "secrets=k1", []changeEdit{one, holding()}, verdict.Unknown, "no secrets were found"},
		{"", "secrets=k1", []changeEdit{one, holding(setOf("secrets", "k1", etcd.WrongKey))}, verdict.Unsafe, "does not decrypt"},
		{"", "secrets=k1", []changeEdit{one, holding(setOf("secrets", "k1", "unlisted"))}, verdict.Unsafe, "unlisted"},
		{"secrets=vault@a", "secrets=vault@a,k1", []changeEdit{holding(setOf("secrets", "vault@", etcd.NotTried))}, verdict.Fine, safe},
		{"", "secrets=vault@a", []changeEdit{noServer, holding(setOf("secrets", "vault@", etcd.NotTried))}, verdict.Unknown, "--use-kms"},
		{"", "secrets=k2", []changeEdit{one, holding(setOf("secrets", "k2", etcd.Readable))}, verdict.Unsafe, "writes under aescbc:k1"},
		{"", "pods=k1 secrets=k2", []changeEdit{one, holding(setOf("secrets", "k2", etcd.Readable))}, verdict.Unsafe, "writes under aescbc:k1"},
		{"", "secrets=k1", []changeEdit{one, reloaded, readable}, verdict.Unknown, "has not shown which key"},
		{"", "secrets=k1", []changeEdit{reloaded, readable}, verdict.Fine, safe},
		{"", "secrets=k1", []changeEdit{noHash, reloaded, readable}, verdict.Unknown, "has not shown which key"},
		{"secrets=vault@a", "secrets=vault@b", []changeEdit{plugin(nil)}, verdict.Unknown, "another KMS endpoint"},
		{"secrets=vault@a", "secrets=vault@b", []changeEdit{plugin(nil), holding(setOf("secrets", "vault@", etcd.Readable))}, verdict.Fine, safe},
		{"secrets=k1", "secrets=k1,vault@a", nil, verdict.Unknown, "was not tried"},
		{"secrets=k1", "secrets=k1,vault@a", []changeEdit{plugin(nil)}, verdict.Fine, safe},
		{"secrets=k1", "secrets=k1,vault@a", []changeEdit{plugin(errors.New("no socket"))}, verdict.Unsafe, "no socket"},
		{"secrets=k1", "secrets=k1,vault@@a", []changeEdit{plugin(nil)}, verdict.Unknown, "KMSv1=true"},
	} {
		change := FileChange{Next: fileOfRules(strings.Fields(test.next)...), State: running(2, "sha256:unknown")}
		if test.current != "" {
			change.Current = fileOfRules(strings.Fields(test.current)...)
			change.State = running(2, change.Current.Hash)
		}
		for _, edit := range test.edits {
			edit(&change)
		}
		got, name := change.Report(), test.current+" to "+test.next
		if expectText(t, name, strings.Join(append(got.Reasons, got.Advice...), "\n"), test.mention); got.Verdict != test.want {
			t.Errorf("%s: %s, want %s: %q", name, got.Verdict, test.want, got.Reasons)
		}
		if refusal := (verdict.Gate{}).Pass("deploy", got.Findings...); (refusal == nil) != (got.Verdict == verdict.Fine) {
			t.Errorf("%s: %s, but the gate says %v", name, got.Verdict, refusal)
		}
	}
}

func TestWhatAFileWritesDifferently(t *testing.T) {
	change := FileChange{Current: fileOfRules("secrets,pods,nodes=k1,k2,identity"), Next: fileOfRules("secrets,services=k2,k1,identity", "pods=identity,k1", "nodes=k1")}
	if got, want := fmt.Sprint(change.Report().Changes), "[{secrets aescbc:k1 aescbc:k2} {services identity aescbc:k2} {pods aescbc:k1 identity}]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
