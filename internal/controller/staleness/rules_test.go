package staleness

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/controller/poller"
	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// play takes words such as "start:a read:k1 write:k2 reload:b migrate:k2 stores:v1", with a poll after each. A letter is the hash of a file.
func play(words string) (*record, catalog.Resource) {
	store := catalog.Resource{GVR: schema.GroupVersionResource{Group: "apps", Resource: "deployments"}, Kind: "Deployment"}
	r, now := new(newRecord()), time.Unix(1e9, 0)
	var server apiservers.Metrics
	var used []string
	var earlier *poller.Result
	for word := range strings.FieldsSeq("stores:v1 " + words) {
		now = now.Add(time.Minute)
		switch verb, what, _ := strings.Cut(word, ":"); verb {
		case "start":
			hash, read, _ := strings.Cut(what, "+")
			server, used = apiservers.Metrics{Started: float64(now.Unix()), ConfigHash: hash}, nil
			for key := range strings.FieldsFuncSeq(read, func(r rune) bool { return r == '+' }) {
				used = append(used, "read:"+key)
			}
		case "reload":
			server.ConfigHash, server.Reloads = what, server.Reloads+1
		case "stores":
			store.StorageVersionHash = etcd.VersionHash(schema.GroupVersionKind{Group: "apps", Version: what, Kind: store.Kind})
		case "migrate":
			servers := assurance.FingerprintOf(*earlier.Servers)
			servers.Key, servers.Version = keyconfig.Key{Provider: "aescbc", Name: what}, store.StorageVersionHash
			r.takeMigration(&svmv1.StorageVersionMigration{
				Spec:   svmv1.StorageVersionMigrationSpec{Resource: svmv1.Resource{Group: "apps", Resource: "deployments"}},
				Status: svmv1.StorageVersionMigrationStatus{Phase: svmv1.PhaseSucceeded, Assurance: svmv1.AssuranceVerified, CompletionTime: &metav1.Time{Time: now.Add(-time.Minute / 2)}, ServerFingerprint: servers.String()},
			})
		default:
			used = append(used, word)
		}
		server.Operations = map[apiservers.Series]int{}
		for _, use := range used {
			verb, key, _ := strings.Cut(use, ":")
			for _, prefix := range []string{"k8s:enc:aescbc:v1:", key + ":"} {
				server.Operations[apiservers.Series{Direction: map[string]apiservers.Direction{"read": apiservers.Reads, "write": apiservers.Writes}[verb], Resource: store.String(), Prefix: prefix}]++
			}
		}
		latest := &poller.Result{At: now, Builtins: map[string]catalog.Resource{store.String(): store}, Servers: &apiservers.State{Servers: []apiservers.Server{{Metrics: server}}}}
		r.takePoll(earlier, latest, nil)
		earlier = latest
	}
	return r, store
}

func describe(a Answer) string {
	return strings.Join(strings.Fields(strings.ReplaceAll(fmt.Sprint(a.State, " ", a.Assurance, " ", a.Target, " ", a.Old), "aescbc:", "")), " ")
}

func TestKeys(t *testing.T) {
	for words, want := range map[string]string{
		"start:a":                                    "[]",
		"start:a+k1":                                 "Unknown [k1]",
		"start:a+k1 write:k1":                        "Unknown k1 []",
		"start:a+k1 write:k2":                        "Stale k2 [k1]",
		"start:a+k1 write:k2 migrate:k2":             "Current Verified k2 []",
		"start:a+k1 migrate:k1 start:a+k1":           "Current Verified k1 []",
		"start:+k1 migrate:k1 start:+k1":             "Unknown [k1]",
		"start:a+k1 migrate:k1 start:b+k1":           "Unknown [k1]",
		"start:a+k1 migrate:k1 reload:b write:k2":    "Stale k2 [k1]",
		"start:a+k1 migrate:k1 reload:b reload:a":    "Unknown []",
		"start:a+k1 write:k2 reload:b write:k2":      "Unknown k2 []",
		"start:a+k1 write:k2 start:b+k2 write:k2":    "Unknown k2 []",
		"start:a+k1 write:k2 start:b+k1+k2 write:k3": "Stale k3 [k1 k2]",
		"start:a+k1+k2+k3+k4+k5+k6+k7 write:k8":      "Stale k8 [k1 k2 k3 k4 k5]",
	} {
		if r, store := play(words); describe(r.Keys[store.String()].Answer) != want {
			t.Errorf("%s: got %s, want %s", words, describe(r.Keys[store.String()].Answer), want)
		}
	}
}

func TestVersions(t *testing.T) {
	for words, want := range map[string]string{
		"start:a":                           "Unknown v1 []",
		"start:a migrate:k1":                "Current Verified v1 []",
		"start:a migrate:k1 stores:v2beta1": "Stale v2beta1 [v1]",
		"start:a stores:v2 stores:v1":       "Stale v1 [v2]",
		"start:a stores:v2 migrate:k1":      "Current Verified v2 []",
	} {
		if r, store := play(words); describe(r.ofBuiltin(store)) != want {
			t.Errorf("%s: got %s, want %s", words, describe(r.ofBuiltin(store)), want)
		}
	}
}

func TestSinceWhenTheWriteKeyIsInUse(t *testing.T) {
	// Each word takes a minute, and there is one before the first.
	for words, want := range map[string]string{
		"start:a+k1":                             " never",
		"start:a write:k1 write:k1":              "aescbc:k1 3m0s",
		"start:a write:k1 migrate:k1":            "aescbc:k1 3m0s",
		"start:a write:k1 start:b+k1 write:k1":   "aescbc:k1 3m0s",
		"start:a write:k1 start:b+k1 write:k2":   "aescbc:k2 5m0s",
		"start:a write:k1 start:b+k1 migrate:k2": "aescbc:k2 4m30s",
	} {
		played, store := play(words)
		r, _ := parseRecord(played.String())
		inUse, since := r.Keys[store.String()].InUse, "never"
		if !inUse.Since.IsZero() {
			since = inUse.Since.Sub(time.Unix(1e9, 0)).String()
		}
		if got := inUse.Key.String() + " " + since; got != want {
			t.Errorf("%s: got %s, want %s", words, got, want)
		}
	}
}

func TestRecordFitsAConfigMap(t *testing.T) {
	r, store := play("start:" + keyconfig.Hash("file") + "+k1+k2+k3+k4+k5 write:k6")
	for i := range 15000 {
		name := fmt.Sprintf("w%05d.%s.com", i, strings.Repeat("x", 242))
		put(r.Keys, name, r.Keys[store.String()])
		put(r.Versions, name, r.Versions[store.String()])
	}
	if size := len(r.String()); size > corev1.MaxSecretSize*3/4 {
		t.Errorf("%d bytes", size)
	}
}
