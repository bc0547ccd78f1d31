package gcmonitor

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
)

const (
	testGracePeriod = time.Minute
	testSyncTimeout = 5 * time.Minute
)

var secrets = schema.GroupVersionResource{Version: "v1", Resource: "secrets"}

// fakeAPI lists Secrets as kube-apiserver does. It is a RoundTripper, so that it runs inside a synctest bubble.
type fakeAPI struct {
	// keys are namespace/name, in order.
	keys []string
	// pageSize, if set, is the most objects that a page has.
	pageSize int
	// refuse, if set, may answer a request for a page with a failure.
	refuse func(pageRequest) *metav1.Status

	mu       sync.Mutex
	requests []pageRequest
}

type pageRequest struct {
	// number counts from 1.
	number    int
	namespace string
	token     string
	// keys are those that the page would have.
	keys []string
}

func (f *fakeAPI) monitors(t *testing.T) *Monitors {
	t.Helper()
	monitors, err := New(&rest.Config{Host: "http://api.invalid", Transport: f}, Options{
		GracePeriod: testGracePeriod,
		SyncTimeout: testSyncTimeout,
	})
	if err != nil {
		t.Fatal(err)
	}
	return monitors
}

func (f *fakeAPI) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := request.Context().Err(); err != nil {
		return nil, err
	}
	reply := httptest.NewRecorder()
	reply.Header().Set("Content-Type", "application/json")
	body := f.answer(request)
	if status, refused := body.(*metav1.Status); refused {
		status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
		status.Status = metav1.StatusFailure
		reply.WriteHeader(int(status.Code))
	}
	err := json.NewEncoder(reply).Encode(body)
	response := reply.Result()
	response.Request = request
	return response, err
}

func (f *fakeAPI) answer(request *http.Request) runtime.Object {
	switch request.URL.Path {
	case "/api/v1":
		return &metav1.APIResourceList{
			TypeMeta:     metav1.TypeMeta{APIVersion: "v1", Kind: "APIResourceList"},
			GroupVersion: "v1",
			APIResources: []metav1.APIResource{{Name: "secrets", Kind: "Secret", Namespaced: true}},
		}
	case "/api/v1/namespaces":
		var namespaces []string
		for _, key := range f.keys {
			namespace, _, _ := strings.Cut(key, "/")
			namespaces = append(namespaces, "/"+namespace)
		}
		return listOf(slices.Compact(namespaces))
	default:
		return f.page(request)
	}
}

func (f *fakeAPI) page(request *http.Request) runtime.Object {
	f.mu.Lock()
	defer f.mu.Unlock()
	asked := pageRequest{number: len(f.requests) + 1, token: request.URL.Query().Get("continue")}
	prefix := ""
	if path, namespaced := strings.CutPrefix(request.URL.Path, "/api/v1/namespaces/"); namespaced {
		asked.namespace = strings.TrimSuffix(path, "/secrets")
		prefix = asked.namespace + "/"
	}
	start := prefix + startKey(asked.token)
	remaining := slices.DeleteFunc(slices.Clone(f.keys), func(key string) bool { return !strings.HasPrefix(key, prefix) || key < start })
	limit, _ := strconv.Atoi(request.URL.Query().Get("limit"))
	asked.keys = remaining[:min(len(remaining), limit, cmp.Or(f.pageSize, limit))]
	f.requests = append(f.requests, asked)
	if f.refuse != nil {
		if status := f.refuse(asked); status != nil {
			return status
		}
	}
	list := listOf(asked.keys)
	list.ResourceVersion = strconv.Itoa(100 + asked.number)
	if left := int64(len(remaining) - len(asked.keys)); left > 0 {
		list.Continue = metaclient.TokenFrom(strings.TrimPrefix(remaining[len(asked.keys)], prefix))
		list.RemainingItemCount = &left
	}
	return list
}

func startKey(token string) string {
	var decoded struct {
		Start string `json:"start"`
	}
	text, _ := base64.RawURLEncoding.DecodeString(token)
	_ = json.Unmarshal(text, &decoded) // No token is the start of the list.
	return strings.TrimPrefix(decoded.Start, "/")
}

func listOf(keys []string) *metav1.PartialObjectMetadataList {
	list := &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: "PartialObjectMetadataList"}}
	for _, key := range keys {
		namespace, name, _ := strings.Cut(key, "/")
		meta := metav1.ObjectMeta{Namespace: namespace, Name: name, ResourceVersion: "7"}
		list.Items = append(list.Items, metav1.PartialObjectMetadata{ObjectMeta: meta})
	}
	return list
}

func keysOf(snapshot Snapshot) string {
	var keys []string
	for _, object := range snapshot.Objects {
		keys = append(keys, object.Key())
	}
	return strings.Join(keys, " ")
}
