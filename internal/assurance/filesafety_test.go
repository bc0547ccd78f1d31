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
		want          Safety
		mention       string
	}{
		{"secrets=k1", "secrets=k1,k2", nil, Safe, safe},
		{"secrets=k1", "secrets=k1,k2", []changeEdit{inDoubt, outOfReach}, Safe, safe},
		{"secrets=k1", "secrets=k1,k2", []changeEdit{noHash}, Unknown, "no hash shows"},
		{"secrets=k1", "secrets=k1,k2", []changeEdit{noHash, trusted}, Safe, safe},
		{"secrets=k1", "secrets=k1,k2", []changeEdit{otherFile, trusted}, Unknown, "another file"},
		{"secrets=k1", "secrets=k1,k2", []changeEdit{noHash, readable, currentFinds("k1", etcd.Readable)}, Safe, safe},
		{"secrets=k1*", "secrets=k1,k1*", []changeEdit{noHash, readable, currentFinds("k1", etcd.WrongKey)}, Unsafe, "not shown to be the API servers'"},
		{"secrets=k1", "secrets=k1,k2", []changeEdit{noHash, readable, currentFinds("vault@", etcd.NotTried)}, Unknown, "--use-kms"},
		{"secrets=k1,identity", "secrets=k1,k2,identity", []changeEdit{noHash, plain, currentFinds("identity", etcd.Readable)}, Unknown, "nothing is stored under"},
		{"secrets=identity", "secrets=identity,k1", []changeEdit{noServer, plain, currentFinds("identity", etcd.Readable)}, Safe, safe},
		{"secrets=k2,k1", "secrets=k2,k1,k3", []changeEdit{noHash, readable, currentFinds("k1", etcd.Readable)}, Unknown, "which the current file does not"},
		{"secrets=identity,k1", "secrets=k1,identity", []changeEdit{withoutFlag}, Unsafe, "--encryption-provider-config"},
		{"secrets=k1", "secrets=k1,k2", []changeEdit{readable, unlocated(false)}, Unknown, "another place"},
		{"secrets=k1", "secrets=k1,k2", []changeEdit{readable, unlocated(true)}, Safe, safe},
		{"secrets=k1", "secrets=k1,k2", []changeEdit{holding(), unlocated(true)}, Unknown, "another place"},
		{"", "secrets=k2", []changeEdit{noServer, holding(setOf("pods", "identity", etcd.Readable))}, Unknown, "another etcd"},
		{"secrets=k1", "secrets=k1,k2", []changeEdit{undiscovered}, Unknown, "/api/v1"},
		{"secrets=k1", "secrets=k1,k2", []changeEdit{otherFile}, Unknown, "another file"},
		{"secrets=k1", "secrets=k1,k2", []changeEdit{otherFile, readable}, Safe, safe},
		{"secrets=k1", "secrets=k1,k2", []changeEdit{counting(KeyCount{Unreadable: "a/b cannot be read"})}, Unknown, "a/b"},
		{"secrets=k1,k2", "secrets=k2,k1", nil, Safe, safe},
		{"secrets=k1", "secrets=k2,k1", nil, Unsafe, "A stage was skipped"},
		{"secrets=k1", "secrets=k2,k1", []changeEdit{one}, Safe, safe},
		{"secrets=k1", "secrets=k2,k1", []changeEdit{noLeases}, Unknown, "several API servers"},
		{"secrets=k1", "secrets=k1 pods=k1,identity", nil, Unsafe, "writes pods under aescbc:k1"},
		{"secrets=k1", "secrets=k1 pods=identity,k1", nil, Safe, safe},
		{"secrets=k1", "secrets,pods=k1", []changeEdit{one}, Unsafe, "Add identity"},
		{"secrets=k1", "secrets=k2", []changeEdit{one}, Unsafe, "write secrets under aescbc:k1"},
		{"secrets=k1", "secrets=k1*", []changeEdit{one}, Unsafe, "another secret"},
		{"secrets=k1", "secrets=k1*,k1", []changeEdit{one}, Unsafe, "one in 256"},
		{"secrets,pods=k1", "secrets=k1", []changeEdit{one}, Unsafe, "decrypt them first"},
		{"*.*=k1", "pods=identity *.*=k1", []changeEdit{one}, Unsafe, "write pods under"},
		{"*.*=k1", "*.=k1", []changeEdit{one}, Unsafe, "write *.* under"},
		{"secrets=k2,k1", "secrets=k2", nil, Safe, safe},
		{"secrets=k2,k1", "secrets=k2", []changeEdit{underK1}, Unsafe, "3 of 3 objects stored under aescbc:k1"},
		{"secrets=k2,k1", "secrets=k2", []changeEdit{inDoubt}, Unknown, "traffic"},
		{"secrets=k2,k1", "secrets=k2", []changeEdit{outOfReach}, Unknown, "ranges"},
		{"secrets=k2,k1", "secrets=k2", []changeEdit{unreached}, Unknown, "reaches every API server"},
		{"secrets=k2,k1", "secrets=k2", []changeEdit{unreached, holding(setOf("secrets", "k2", etcd.Readable))}, Unknown, "1 of 2"},
		{"secrets=k1", "secrets=k1,k2", []changeEdit{unreached}, Unknown, "1 of 2"},
		{"secrets=k2,k1", "secrets=k2", []changeEdit{noHash}, Unsafe, "writes under aescbc:k1"},
		{"secrets=k1,k1*", "secrets=k1", []changeEdit{underK1}, Unknown, "another secret"},
		{"secrets=k2", "secrets=k2", []changeEdit{noHash, underK1}, Unsafe, "lacks that key"},
		{"secrets=k1", "secrets,pod=k1", []changeEdit{misspelt}, Unknown, "Did you mean pods"},
		{"secrets,pod=k1", "secrets=k1", []changeEdit{misspelt}, Safe, safe},
		{"", "secrets=k1", nil, Unknown, "only the names"},
		{"", "secrets=k1", []changeEdit{loaded}, Safe, safe},
		{"", "secrets=identity,k1", []changeEdit{unencrypted}, Safe, safe},
		{"", "secrets=k1,identity", []changeEdit{unencrypted}, Unsafe, "A stage was skipped"},
		{"", "secrets=k1,k2", []changeEdit{readable}, Safe, safe},
		{"", "secrets=k2,k1", []changeEdit{readable}, Unknown, "--current"},
		{"", "secrets=k2,k1", []changeEdit{one, readable}, Safe, safe},
		{"", "secrets=k1", []changeEdit{one, holding()}, Unknown, "no secrets were found"},
		{"", "secrets=k1", []changeEdit{one, holding(setOf("secrets", "k1", etcd.WrongKey))}, Unsafe, "does not decrypt"},
		{"", "secrets=k1", []changeEdit{one, holding(setOf("secrets", "k1", "unlisted"))}, Unsafe, "unlisted"},
		{"secrets=vault@a", "secrets=vault@a,k1", []changeEdit{holding(setOf("secrets", "vault@", etcd.NotTried))}, Safe, safe},
		{"", "secrets=vault@a", []changeEdit{noServer, holding(setOf("secrets", "vault@", etcd.NotTried))}, Unknown, "--use-kms"},
		{"", "secrets=k2", []changeEdit{one, holding(setOf("secrets", "k2", etcd.Readable))}, Unsafe, "writes under aescbc:k1"},
		{"", "pods=k1 secrets=k2", []changeEdit{one, holding(setOf("secrets", "k2", etcd.Readable))}, Unsafe, "writes under aescbc:k1"},
		{"", "secrets=k1", []changeEdit{one, reloaded, readable}, Unknown, "has not shown which key"},
		{"", "secrets=k1", []changeEdit{reloaded, readable}, Safe, safe},
		{"", "secrets=k1", []changeEdit{noHash, reloaded, readable}, Unknown, "has not shown which key"},
		{"secrets=vault@a", "secrets=vault@b", []changeEdit{plugin(nil)}, Unknown, "another KMS endpoint"},
		{"secrets=vault@a", "secrets=vault@b", []changeEdit{plugin(nil), holding(setOf("secrets", "vault@", etcd.Readable))}, Safe, safe},
		{"secrets=k1", "secrets=k1,vault@a", nil, Unknown, "was not tried"},
		{"secrets=k1", "secrets=k1,vault@a", []changeEdit{plugin(nil)}, Safe, safe},
		{"secrets=k1", "secrets=k1,vault@a", []changeEdit{plugin(errors.New("no socket"))}, Unsafe, "no socket"},
		{"secrets=k1", "secrets=k1,vault@@a", []changeEdit{plugin(nil)}, Unknown, "KMSv1=true"},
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
		if refusal := (verdict.Gate{}).Pass("deploy", got.Findings...); (refusal == nil) != (got.Verdict == Safe) {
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
