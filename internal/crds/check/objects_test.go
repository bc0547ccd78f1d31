package check

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/crds/simulate"
)

// fakeSource takes words such as "name@revision": those that it lists, and those that it has afterwards.
func fakeSource(listed, later string) source {
	items := func(words string) (all []*unstructured.Unstructured) {
		for word := range strings.FieldsSeq(words) {
			name, revision, _ := strings.Cut(word, "@")
			item := &unstructured.Unstructured{}
			item.SetName(name)
			item.SetResourceVersion(revision)
			all = append(all, item)
		}
		return all
	}
	return source{
		list: func(_ context.Context, visit func(*unstructured.Unstructured)) error {
			for _, item := range items(listed) {
				visit(item)
			}
			return nil
		},
		get: func(_ context.Context, name cache.ObjectName) (*unstructured.Unstructured, error) {
			for _, item := range items(later) {
				if item.GetName() == name.Name {
					return item, nil
				}
			}
			return nil, nil
		},
	}
}

func TestReadObjects(t *testing.T) {
	for name, c := range map[string]struct{ api, etcd, apiLater, etcdLater, want string }{
		"in step":       {"a@1 b@2", "a@1 b@2", "", "", "a@1 b@2"},
		"another order": {"a@1 b@2", "b@2 a@1", "", "", "a@1 b@2"},
		"written":       {"a@1 b@2", "a@3 b@2", "a@4", "a@4", "a@4 b@2"},
		"created":       {"b@2", "a@3 b@2", "a@3", "a@3", "a@3 b@2"},
		"deleted":       {"a@1 b@2", "b@2", "", "", "b@2"},
		"an empty etcd": {"a@1 b@2", "", "a@1 b@2", "", "disagree"},
		"another etcd":  {"a@1", "a@7", "a@1", "a@7", "disagree"},
	} {
		var seen []string
		err := readObjects(t.Context(), map[string]source{"v1": fakeSource(c.api, c.apiLater), simulate.InEtcd: fakeSource(c.etcd, c.etcdLater)}, func(o simulate.Object) {
			seen = append(seen, o["v1"].GetName()+"@"+o[simulate.InEtcd].GetResourceVersion())
		})
		slices.Sort(seen)
		if got := strings.Join(seen, " "); err == nil && got != c.want || err != nil && !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}
