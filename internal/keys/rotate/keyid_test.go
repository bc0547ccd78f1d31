package rotate

import (
	"slices"
	"strings"
	"testing"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

func TestOnlyTheProviderWithANewKeyIDIsRotated(t *testing.T) {
	header, _, _ := strings.Cut(originalText, "- resources")
	text := header + `- {resources: [secrets], providers: [{kms: {apiVersion: v2, name: a, endpoint: "unix:///a"}}]}
- {resources: [configmaps], providers: [{kms: {apiVersion: v2, name: b, endpoint: "unix:///b"}}]}`
	key := func(name, id string) keyconfig.Key {
		return keyconfig.Key{Provider: keyconfig.KMS, Name: name, IDHash: id}
	}
	now := apiservers.Metrics{KeyIDReports: map[keyconfig.Key]float64{key("a", "a2"): 1, key("b", "b1"): 1}}
	staleUnderA := assurance.Report{Resources: []assurance.ResourceReport{{Stored: []assurance.Stored{{
		Form:  etcd.Form{Key: key("a", "a1")},
		Stale: true,
	}}}}}
	for name, change := range map[string]assurance.KeyIDChange{
		"it changed during the run": {From: map[string]string{"a": "a1", "b": "b1"}},
		"it had changed before":     {From: outgoingKeyIDs(now.KeyIDs(), staleUnderA)},
		"it was named":              {To: "a2"},
	} {
		r := &rotation{
			files: &files{},
			seen:  apiservers.State{Servers: []apiservers.Server{{Metrics: now}}},
		}
		r.setState(&state{Files: [][]byte{[]byte(text)}, KeyID: change})
		if got := r.plan().Unrotated; !slices.Equal(got, []string{"configmaps"}) {
			t.Errorf("%s: %v are not rotated", name, got)
		}
	}
}
