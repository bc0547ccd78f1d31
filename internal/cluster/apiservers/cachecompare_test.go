package apiservers

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"
)

// revisions has the resourceVersion of each object, by name.
type revisions map[string]string

// cachingServer answers lists from its cache, unless they bypass it. Its pages hold two objects.
type cachingServer struct {
	metadata.ResourceInterface
	cache, etcd     revisions
	cacheAt, etcdAt string
	failSecondPage  bool
}

var errPageFailed = errors.New("the page failed")

func (s cachingServer) Namespace(string) metadata.ResourceInterface { return s }

func (s cachingServer) List(_ context.Context, options metav1.ListOptions) (*metav1.PartialObjectMetadataList, error) {
	const pageSize = 2
	list := &metav1.PartialObjectMetadataList{ListMeta: metav1.ListMeta{ResourceVersion: s.cacheAt}}
	objects := s.cache
	if options.ResourceVersion == fromEtcd(options).ResourceVersion {
		list.ResourceVersion = s.etcdAt
		objects = s.etcd
	}
	names := slices.Sorted(maps.Keys(objects))
	if wanted, byName := strings.CutPrefix(options.FieldSelector, "metadata.name="); byName {
		names = slices.DeleteFunc(names, func(name string) bool { return name != wanted })
	}
	offset, _ := strconv.Atoi(options.Continue) // The token of the first page is no number.
	if offset > 0 && s.failSecondPage {
		return nil, errPageFailed
	}
	names = names[offset:]
	if len(names) > pageSize {
		list.Continue = strconv.Itoa(offset + pageSize)
		list.RemainingItemCount = new(int64(len(names) - pageSize))
		names = names[:pageSize]
	}
	for _, name := range names {
		meta := metav1.ObjectMeta{Name: name, UID: types.UID(name), ResourceVersion: objects[name]}
		list.Items = append(list.Items, metav1.PartialObjectMetadata{ObjectMeta: meta})
	}
	return list, nil
}

func TestCompareWithEtcd(t *testing.T) {
	one := revisions{"a": "1"}
	three := revisions{"a": "1", "b": "2", "c": "3"}
	for name, test := range map[string]struct {
		cache, etcd revisions
		cacheAt     string
		want        string
	}{
		"the same":                          {cache: one, etcd: one},
		"the cache is ahead":                {cache: one, etcd: one, cacheAt: "30", want: "has not reached"},
		"the cache lacks one":               {cache: one, etcd: revisions{"a": "1", "b": "2"}, want: "lacks b"},
		"the cache has another state":       {cache: revisions{"a": "5"}, etcd: one, want: "lacks a"},
		"one was created between the lists": {cache: one, etcd: revisions{"a": "1", "b": "15"}},
		"pages: the same":                   {cache: three, etcd: three},
		"pages: the cache lacks the last":   {cache: revisions{"a": "1", "b": "2"}, etcd: three, want: "etcd has 3 objects"},
		"pages: as many, but another":       {cache: revisions{"a": "1", "b": "2", "d": "4"}, etcd: three, want: "lacks d"},
		"pages: one was written since":      {cache: three, etcd: revisions{"a": "1", "b": "2", "c": "25"}},
	} {
		server := cachingServer{cache: test.cache, etcd: test.etcd, cacheAt: cmp.Or(test.cacheAt, "10"), etcdAt: "20"}
		err := compareWithEtcd(t.Context(), server, []string{""}, 1)
		difference, differs := errors.AsType[cacheDiffers](err)
		if test.want == "" && err != nil {
			t.Errorf("%s: %v", name, err)
		}
		if test.want != "" && (!differs || !strings.Contains(string(difference), test.want)) {
			t.Errorf("%s: got %v, want a difference with %q", name, err, test.want)
		}
	}
}

func TestAFailedPageEndsTheComparison(t *testing.T) {
	three := revisions{"a": "1", "b": "2", "c": "3"}
	server := cachingServer{cache: three, etcd: three, cacheAt: "10", etcdAt: "10", failSecondPage: true}
	if err := compareWithEtcd(t.Context(), server, []string{""}, 1); !errors.Is(err, errPageFailed) {
		t.Errorf("got %v", err)
	}
}

func TestRecentSetForgetsTheOldest(t *testing.T) {
	var set recentSet[int]
	for i := range maxRecent + 1 {
		set.add(i)
	}
	for value, want := range map[int]bool{0: false, 1: true, maxRecent: true} {
		if set.has(value) != want {
			t.Errorf("has %d: %t", value, !want)
		}
	}
}
