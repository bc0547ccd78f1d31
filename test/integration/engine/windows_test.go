package engine_test

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/svm-controller/svm-controller/pkg/migrator"
	"github.com/svm-controller/svm-controller/test/harness"
)

func TestAListLongerThanTheWindow(t *testing.T) {
	for name, c := range map[string]struct {
		setUp      func(*testing.T) *fixture
		namespaces []string
	}{
		"from the cache":  {setUp, nil},
		"from etcd":       {setUpUncached, nil},
		"some namespaces": {setUp, []string{"w-b", "w-a", "w-a-2"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := c.setUp(t)
			w := f.InstallWidgets(harness.Widgets{})
			for _, namespace := range []string{"w-a", "w-a-2", "w-b"} {
				f.SeedWidgets(w, namespace, 25)
			}
			f.SetStorageVersion(w, "v2")
			f.options.ListWindow = 10
			var lists, listsBeforeAWrite atomic.Int64
			f.proxy.SetHook(func(r *http.Request) harness.Fault {
				if strings.HasSuffix(r.URL.Path, "/widgets") && r.URL.Query().Get("limit") != "1" {
					lists.Add(1)
				} else if r.Method == http.MethodPatch {
					listsBeforeAWrite.CompareAndSwap(0, lists.Load())
				}
				return nil
			})

			f.expectCounts(f.run(migrator.ReasonMigrated, requestFor(w.GVR(""), c.namespaces...)), migrator.Counts{Total: 75, Rewritten: 75, Relabelled: relabelled(c.namespaces, 75)})
			f.ExpectStored(w.Prefix(), map[string]int{w.APIVersion("v2"): 75})
			if before := listsBeforeAWrite.Load(); before >= 8 {
				t.Errorf("all %d pages were listed before the first write", before)
			}
		})
	}
}

// relabelled is 0 for some namespaces, since no version is then trimmed.
func relabelled(namespaces []string, objects int64) int64 {
	if len(namespaces) > 0 {
		return 0
	}
	return objects
}
