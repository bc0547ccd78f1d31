package verify

import (
	"errors"
	"slices"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

func fileFor(t *testing.T, entries ...string) *keyconfig.Config {
	t.Helper()
	rule := keyconfig.Rule{Keys: []*keyconfig.RuleKey{{Key: keyconfig.Key{Provider: keyconfig.AESCBC, Name: "k1"}}}}
	for _, entry := range entries {
		rule.Entries = append(rule.Entries, schema.ParseGroupResource(entry))
	}
	file, err := keyconfig.New([]keyconfig.Rule{rule}, keyconfig.Origin{})
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func store(name string) catalog.Resource {
	return catalog.Resource{GVR: schema.ParseGroupResource(name).WithVersion("v1"), Verbs: []string{"get", "list", "patch"}}
}

func TestWhichFailuresOfDiscoveryHideAResource(t *testing.T) {
	down := apierrors.NewServiceUnavailable("down")
	broken := errors.New("broken")
	for name, test := range map[string]struct {
		group string
		err   error
		hides bool
	}{
		"a built-in group":               {group: "apps", err: down, hides: true},
		"a group of the file":            {group: "example.com", err: broken, hides: true},
		"an aggregated API that is down": {group: "example.com", err: down},
		"another group":                  {group: "other.example", err: broken},
	} {
		unreadable := map[schema.GroupVersion]error{{Group: test.group, Version: "v1"}: test.err}
		if got := Undiscovered(unreadable, fileFor(t, "widgets.example.com")); (len(got) > 0) != test.hides {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestAMisspeltEntryMattersOnlyIfTheResourceHasNoRule(t *testing.T) {
	misspelt := fileFor(t, "secret")
	for nearest, toRun := range map[string]*keyconfig.Config{"secrets": misspelt, "": fileFor(t, "secrets")} {
		got := UnservedEntries([]catalog.Resource{store("secrets")}, toRun, toRun, misspelt)
		want := []assurance.UnservedEntry{{Entry: schema.GroupResource{Resource: "secret"}, Nearest: nearest}}
		if !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestAFailedListOfCRDsShowsNothing(t *testing.T) {
	widgets := store("widgets.example.com")
	for name, test := range map[string]struct {
		crds       CRDs
		aggregated bool
		unserved   int
	}{
		"it has a CRD":          {crds: CRDs{names: []string{"widgets.example.com"}}},
		"it has none":           {aggregated: true},
		"another is not served": {crds: CRDs{names: []string{"widgets.example.com", "gadgets.example.com"}}, unserved: 1},
		"the list failed":       {crds: CRDs{err: errors.New("forbidden")}, unserved: 1},
	} {
		unserved := test.crds.Unserved([]catalog.Resource{widgets})
		if aggregated := test.crds.Aggregated(widgets); aggregated != test.aggregated || len(unserved) != test.unserved {
			t.Errorf("%s: aggregated is %t, and %q are not served", name, aggregated, unserved)
		}
	}
}
