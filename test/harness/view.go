package harness

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

// StartView returns the admin's config for a view of the cluster that lacks other tests' CRDs. A command that looks at every
// resource would otherwise stop at those that are broken on purpose, and count as a client of their versions.
func (c *Cluster) StartView(w Widgets) (*rest.Config, error) {
	proxy, err := c.StartProxy(func(r *http.Request) Fault {
		switch {
		case r.URL.Path == "/apis":
			return withoutOtherGroups(w.Group)
		case r.Method == http.MethodGet && path.Base(r.URL.Path) == "customresourcedefinitions":
			query := r.URL.Query()
			query.Set("fieldSelector", "metadata.name="+w.Name())
			r.URL.RawQuery = query.Encode()
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return Via(proxy.URL, c.Config), nil
}

// StartView wraps [Cluster.StartView].
func (h *T) StartView(w Widgets) *rest.Config {
	h.tb.Helper()
	return must(h.Cluster.StartView(w))(h)
}

func withoutOtherGroups(own string) Fault {
	return func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		r.Header.Set("Accept", "application/json")
		r.Header.Del("Accept-Encoding")
		reply := httptest.NewRecorder()
		forward.ServeHTTP(reply, r)
		body := reply.Body.Bytes()
		var list metav1.APIGroupList
		if reply.Code == http.StatusOK && json.Unmarshal(body, &list) == nil {
			list.Groups = slices.DeleteFunc(list.Groups, func(group metav1.APIGroup) bool {
				return group.Name != own && strings.HasSuffix(group.Name, ".example.com")
			})
			body, _ = json.Marshal(list) // It was decoded from JSON.
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(reply.Code)
		_, _ = w.Write(body) // The client may have gone.
	}
}
