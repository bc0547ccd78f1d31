package check

import (
	"testing"

	"github.com/svm-controller/svm-controller/internal/crds/crdtest"
)

func TestLostOwnership(t *testing.T) {
	for name, c := range map[string]struct {
		crd, object, managers string
		lost                  bool
	}{
		"the same paths":               {"v2:storage=a", "v2=a", "argo@v1=a", false},
		"renamed, and the version off": {"v1=a v2:storage=x", "v2=x", "argo@v1=a", true},
		"renamed, and the version out": {"v2:storage=x", "v2=x", "argo@v1=a", true},
		"dropped long ago":             {"v2:storage=b", "v2=b", "argo@v1=ab", false},
		"the webhook shows the way":    {"v1=a v2:storage=x webhook", "v2=x", "argo@v1=a", false},
		"it no longer knows v1":        {"v2:storage=x webhook", "v2=x", "argo@v1=a", true},
	} {
		live := crdtest.Define(c.crd)
		item := serve(t, live, c.object, c.managers, false)["v2"]
		if got := lostOwnership(live, item, func(string) bool { return true }); (len(got) > 0) != c.lost {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
