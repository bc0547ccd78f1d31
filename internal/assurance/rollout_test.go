package assurance

import (
	"cmp"
	"errors"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// finishedRotation has one server with the file, and three Secrets under k2.
func finishedRotation(config *keyconfig.Config) Inventory {
	subject := secrets(keyconfig.Expectation{}.For(schema.GroupResource{Resource: "secrets"}, config))
	servers := state(server(1, config.Hash, 0))
	return Inventory{
		Scope:    Scope{Subjects: []Subject{subject}, File: config, WholeFile: true},
		Before:   servers,
		After:    servers,
		FromEtcd: true,
		Resources: []Counted{{
			Observation: Observation{Subject: subject, State: servers},
			Count:       etcd.Count{Objects: 3, Forms: map[etcd.Form]int{{Key: aescbc("k2")}: 3}},
		}},
	}
}

// Each case takes one piece of evidence away from a finished rotation from k1 to k2.
func TestWhenARotationMayRemoveAKey(t *testing.T) {
	failure := errors.New("it is down")
	nothingStored := func(in *Inventory) { in.Resources[0].Count = etcd.Count{} }
	for name, test := range map[string]struct {
		change func(*Inventory)
		// remove defaults to k1.
		remove string
		want   verdict.Verdict
	}{
		"all is shown":              {change: func(*Inventory) {}, want: verdict.Fine},
		"the write key":             {change: func(*Inventory) {}, remove: "k2", want: verdict.Unsafe},
		"a key that the file lacks": {change: func(*Inventory) {}, remove: "k0", want: verdict.Unsafe},
		"only some resources":       {change: func(in *Inventory) { in.WholeFile = false }, want: verdict.Unsafe},
		"a stale object":            {change: func(in *Inventory) { in.Resources[0].Count.Stale = 1 }, want: verdict.Unsafe},
		"an undecided object":       {change: func(in *Inventory) { in.Resources[0].Count.Undecided = 1 }, want: verdict.Unknown},
		"a count that failed":       {change: func(in *Inventory) { in.Resources[0].Err = failure }, want: verdict.Unknown},
		"an unusable etcd":          {change: func(in *Inventory) { in.EtcdErr = failure }, want: verdict.Unknown},
		"the rest of etcd unread":   {change: func(in *Inventory) { in.ElsewhereErr = failure }, want: verdict.Unknown},
		"a server out of reach":     {change: func(in *Inventory) { in.After.Gap = "cp2 is down" }, want: verdict.Unknown},
		"a group not discovered":    {change: func(in *Inventory) { in.Undiscovered = []string{"x.io"} }, want: verdict.Unknown},
		"no resource at all":        {change: func(in *Inventory) { in.Resources = nil }, want: verdict.Unknown},
		"a restart during the count": {
			change: func(in *Inventory) { in.After = state(server(2, in.File.Hash, 0)) },
			want:   verdict.Unknown,
		},
		"a value elsewhere under the key": {
			change: func(in *Inventory) {
				in.Elsewhere = []etcd.Group{{Form: etcd.Form{Key: aescbc("k1")}, Keys: []string{"/registry/a"}}}
			},
			want: verdict.Unsafe,
		},
		"nothing stored, and the hash shows the file": {change: nothingStored, want: verdict.Fine},
		"nothing stored, and a server out of reach": {
			change: func(in *Inventory) {
				nothingStored(in)
				in.After.Gap = "cp2 is down"
			},
			want: verdict.Unknown,
		},
		"nothing stored, and no hash": {
			change: func(in *Inventory) {
				nothingStored(in)
				in.FromEtcd = false
				in.Before = state(wrote(server(1, "", 0), "secrets", "k2"))
				in.After = in.Before
			},
			want: verdict.Unknown,
		},
	} {
		inventory := finishedRotation(file(t, "secrets: k2 k1"))
		test.change(&inventory)
		got := inventory.Report().Retires([]keyconfig.Key{aescbc(cmp.Or(test.remove, "k1"))})
		if got.Verdict != test.want {
			t.Errorf("%s: %s %q, want %s", name, got.Verdict, got.Reasons, test.want)
		}
		if open := (verdict.Gate{}).Pass("remove it", got.Findings...) == nil; open != (test.want == verdict.Fine) {
			t.Errorf("%s: the gate is open: %t", name, open)
		}
	}
}

func TestAnEmptyReportLetsNoKeyGo(t *testing.T) {
	if got := (Report{}).Retires(nil); got.Verdict != verdict.Unknown || len(got.Findings) == 0 {
		t.Errorf("%+v", got)
	}
}
