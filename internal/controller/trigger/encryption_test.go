package trigger

import (
	"testing"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
)

func TestEncryptionChanges(t *testing.T) {
	kms := func(id string) encryption {
		return encryption{ConfigHash: "a", KMSKeyIDs: map[string]string{"vault": id}}
	}
	signs := func(signs ...string) encryption { return encryption{Signs: signs} }
	a, b, split := encryption{ConfigHash: "a"}, encryption{ConfigHash: "b"}, encryption{Disagreed: true}
	// want has an x for each observation that must count as a change.
	for name, test := range map[string]struct {
		seen []encryption
		want string
	}{
		"encryption is turned on":            {[]encryption{{}, a, a}, ".x."},
		"a rolling change counts at its end": {[]encryption{a, split, split, b, b}, "...x."},
		"an abandoned change counts too":     {[]encryption{a, split, a, a}, "..x."},
		"installed during a change":          {[]encryption{split, b, b}, ".x."},
		"a KMS key ID changes, and back":     {[]encryption{kms("1"), kms("2"), kms("2"), kms("1")}, ".x.x"},
		"a KMS plugin has not reported yet":  {[]encryption{kms("1"), a, kms("1")}, "..."},
		"an older server restarts":           {[]encryption{signs("k1", "k2"), signs(), signs("k1"), signs("k1", "k2")}, "...."},
		"an older server rotates, and back":  {[]encryption{signs("k1"), signs(), signs("k2"), signs("k1")}, "..xx"},
	} {
		var last *encryption
		for i, seen := range test.seen {
			next, changed := seen.after(last)
			if last = &next; changed != (test.want[i] == 'x') {
				t.Errorf("%s: observation %d: changed is %t", name, i+1, changed)
			}
		}
	}
}

// Before Kubernetes 1.34, a new secret under the old name shows only as a reload.
func TestReloadOfAnOlderServerIsAChange(t *testing.T) {
	var last *encryption
	for i, step := range []struct {
		metrics apiservers.Metrics
		changed bool
	}{
		{apiservers.Metrics{Started: 1}, false},
		{apiservers.Metrics{Started: 1, FailedReloads: 1}, false},
		{apiservers.Metrics{Started: 1, Reloads: 1}, true},
		{apiservers.Metrics{Started: 1, Reloads: 1}, false},
		{apiservers.Metrics{Started: 2}, false},
		{apiservers.Metrics{Started: 2, Reloads: 1}, true},
	} {
		next, changed := encryptionIn(apiservers.State{Servers: []apiservers.Server{{Metrics: step.metrics}}}).after(last)
		if last = &next; changed != step.changed {
			t.Errorf("observation %d: changed is %t", i+1, changed)
		}
	}
}
