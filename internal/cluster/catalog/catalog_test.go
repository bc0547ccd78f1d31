package catalog

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/test/fakeapi"
)

const exampleGroup = `{"name":"example.com","preferredVersion":{"version":"v2"},"versions":[{"version":"v1"},{"version":"v2"}]}`

// sampleCatalog has Events in two groups, a group with two versions, and one whose API service is down.
func sampleCatalog(t *testing.T) *Catalog {
	t.Helper()
	documents := map[string]string{
		"/apis": `{"groups":[` + exampleGroup + `,{"name":"events.k8s.io","versions":[{"version":"v1"}]},
			{"name":"broken.io","versions":[{"version":"v1"}]}]}`,
		"/apis/example.com":      exampleGroup,
		"/apis/example.com/v1":   `{"resources":[{"name":"widgets"},{"name":"gadgets"},{"name":"gadgets/status","verbs":["get"]}]}`,
		"/apis/example.com/v2":   `{"resources":[{"name":"widgets"},{"name":"widgets/status","verbs":["patch"]}]}`,
		"/apis/events.k8s.io/v1": `{"resources":[{"name":"events"}]}`,
		"/api/v1":                `{"resources":[{"name":"secrets"},{"name":"events"}]}`,
	}
	config := fakeapi.Config(func(w http.ResponseWriter, r *http.Request) {
		document, found := documents[r.URL.Path]
		switch {
		case strings.HasPrefix(r.URL.Path, "/apis/broken.io"):
			w.WriteHeader(http.StatusServiceUnavailable)
		case !found:
			w.WriteHeader(http.StatusNotFound)
		default:
			fmt.Fprint(w, document)
		}
	})
	catalog, err := NewForClient(config, &http.Client{Transport: config.Transport})
	if err != nil {
		t.Fatal(err)
	}
	return catalog
}

func TestLookup(t *testing.T) {
	for _, test := range []struct{ resource, version, want string }{
		{resource: "widgets.example.com", want: "v2 with status"},
		{resource: "widgets.example.com", version: "v1", want: "v1"},
		{resource: "gadgets.example.com", want: "v1"},
		{resource: "gadgets.example.com", version: "v2", want: "not found"},
		{resource: "secrets", want: "v1"},
		{resource: "things.absent.io", want: "not found"},
		{resource: "things.broken.io", want: "unknown"},
		{resource: "things.broken.io", version: "v1", want: "unknown"},
	} {
		found, err := sampleCatalog(t).Lookup(t.Context(), schema.ParseGroupResource(test.resource).WithVersion(test.version))
		got := found.GVR.Version
		switch {
		case errors.As(err, new(*NotFoundError)):
			got = "not found"
		case err != nil:
			got = "unknown"
		case found.HasStatus:
			got += " with status"
		}
		if got != test.want {
			t.Errorf("%s in %q: got %q, want %q", test.resource, test.version, got, test.want)
		}
	}
}

func TestStoresListsEachOnceAndNamesWhatItCouldNotRead(t *testing.T) {
	stores, unreadable, err := sampleCatalog(t).Stores(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, store := range stores {
		got = append(got, fmt.Sprintf("%s %s %d", store, store.GVR.Version, len(store.Aliases)))
	}
	want := []string{"events v1 1", "gadgets.example.com v1 0", "secrets v1 0", "widgets.example.com v2 0"}
	if !slices.Equal(got, want) {
		t.Errorf("names, versions and aliases are %q", got)
	}
	if len(unreadable) != 1 || unreadable[schema.GroupVersion{Group: "broken.io", Version: "v1"}] == nil {
		t.Errorf("unreadable: %v", unreadable)
	}
}

func TestNearest(t *testing.T) {
	for typed, want := range map[string]string{
		"secrts":                    "secrets",
		"Secret":                    "secrets",
		"widgets":                   "widgets.example.com",
		"widgets.quite.another.org": "widgets.example.com",
		"gadget.example.com":        "gadgets.example.com",
		"certificates":              "",
	} {
		if got := sampleCatalog(t).Nearest(t.Context(), schema.ParseGroupResource(typed)); got != want {
			t.Errorf("%s: got %q, want %q", typed, got, want)
		}
	}
}

func TestPathsOfWantedNamespaces(t *testing.T) {
	secrets := Resource{GVR: schema.GroupVersionResource{Version: "v1", Resource: "secrets"}, Namespaced: true}
	classes := Resource{GVR: schema.GroupVersionResource{Group: "example.com", Version: "v2", Resource: "classes"}}
	for _, test := range []struct {
		resource Resource
		wanted   []string
		want     string
	}{
		{resource: secrets, want: "/api/v1/secrets"},
		{resource: secrets, wanted: []string{"a", "b"}, want: "/api/v1/namespaces/a/secrets /api/v1/namespaces/b/secrets"},
		{resource: classes, wanted: []string{"a", "b"}, want: "/apis/example.com/v2/classes"},
	} {
		var paths []string
		for _, namespace := range test.resource.Scopes(test.wanted) {
			paths = append(paths, Path(test.resource.GVR, namespace))
		}
		if got := strings.Join(paths, " "); got != test.want {
			t.Errorf("%s in %q: got %s", test.resource, test.wanted, got)
		}
	}
}

func TestMissingVerbs(t *testing.T) {
	for verbs, want := range map[string]string{"get list patch watch": "", "get list update": "patch", "create": "get list patch"} {
		if got := (Resource{Verbs: strings.Fields(verbs)}).MissingVerbs(); strings.Join(got, " ") != want {
			t.Errorf("%s: got %q", verbs, got)
		}
	}
}
