package metaclient

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/test/fakeapi"
)

func clientOf(t *testing.T, serve http.HandlerFunc) *Client {
	t.Helper()
	client, err := New(fakeapi.Config(serve))
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func replying(t *testing.T, code int, body string) *Client {
	t.Helper()
	return clientOf(t, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(code)
		fmt.Fprint(w, body)
	})
}

func protobufList(t *testing.T) string {
	t.Helper()
	list := &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: "PartialObjectMetadataList"}}
	encoded, err := runtime.Encode(protobuf.NewSerializer(nil, nil), list)
	if err != nil {
		t.Fatal(err)
	}
	return string(encoded)
}

func TestOnlyAnAPIObjectIsAList(t *testing.T) {
	for body, isList := range map[string]bool{
		`{"kind":"WidgetList","items":[]}`:       true,
		``:                                       false,
		`status: ok`:                             false,
		`null`:                                   false,
		` {}`:                                    false,
		` {"kind":"WidgetList"}`:                 true,
		protobufList(t):                          true,
		`{}`:                                     false,
		`{"kind":"Status","status":"Success"}`:   false,
		`{"kind":"WidgetList","items":"hunter2"`: false,
		`<html>hunter2</html>`:                   false,
	} {
		_, err := replying(t, http.StatusOK, body).List(t.Context(), "/widgets", 1, "")
		if (err == nil) != isList || strings.Contains(fmt.Sprint(err), "hunter2") {
			t.Errorf("%q gives %v", body, err)
		}
	}
}

func TestTheSizeOfAReplyIsBounded(t *testing.T) {
	for size, want := range map[int]error{maxReplyBytes: nil, maxReplyBytes + 1: ErrTooLarge} {
		_, err := replying(t, http.StatusOK, strings.Repeat("x", size)).Do(t.Context(), Request{Path: "/widgets"})
		if !errors.Is(err, want) {
			t.Errorf("%d bytes give %v", size, err)
		}
	}
}

func TestAProxysRefusalKeepsItsCodeAndDelayButNotItsPage(t *testing.T) {
	requests := 0
	client := clientOf(t, func(w http.ResponseWriter, _ *http.Request) {
		requests++
		w.Header().Set("Retry-After", "7")
		http.Error(w, "hunter2", http.StatusTooManyRequests)
	})
	_, err := client.Do(t.Context(), Request{Path: "/widgets"})
	if !apierrors.IsTooManyRequests(err) || apierror.RetryAfter(err) != 7*time.Second || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %#v", err)
	}
	if requests != 1 {
		t.Errorf("it was sent %d times", requests)
	}
}

func TestARedirectMustNotTurnAWriteIntoARead(t *testing.T) {
	for code, written := range map[int]bool{http.StatusFound: false, http.StatusSeeOther: false, http.StatusTemporaryRedirect: true} {
		client := clientOf(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/here" {
				http.Redirect(w, r, "/there", code)
			}
		})
		_, err := client.Do(t.Context(), Request{Path: "/here", PatchType: types.MergePatchType, Patch: []byte("{}")})
		if (err == nil) != written {
			t.Errorf("%d gives %v", code, err)
		}
	}
}

func TestOtherMediaTypesAreOfferedOnlyAfterARefusal(t *testing.T) {
	for served, want := range map[string][]string{"a/a": {"a/a"}, "b/b": {"a/a", "a/a,b/b"}} {
		var offered []string
		client := clientOf(t, func(w http.ResponseWriter, r *http.Request) {
			offered = append(offered, r.Header.Get("Accept"))
			if !strings.Contains(r.Header.Get("Accept"), served) {
				w.WriteHeader(http.StatusNotAcceptable)
			}
		})
		_, err := client.Do(t.Context(), Request{Path: "/widgets", Accept: "a/a,b/b"})
		if err != nil || !slices.Equal(offered, want) {
			t.Errorf("a server of %s was offered %q: %v", served, offered, err)
		}
	}
}

func TestCompacted(t *testing.T) {
	for _, test := range []struct {
		code             int
		compacted, fails bool
	}{
		{code: http.StatusOK},
		{code: http.StatusGone, compacted: true},
		{code: http.StatusForbidden, fails: true},
	} {
		compacted, err := replying(t, test.code, `{"kind":"WidgetList"}`).Compacted(t.Context(), "/widgets", "5")
		if compacted != test.compacted || (err != nil) != test.fails {
			t.Errorf("%d gives %t, %v", test.code, compacted, err)
		}
	}
}

func TestAtLatestRevision(t *testing.T) {
	encode := func(text string) string { return base64.RawURLEncoding.EncodeToString([]byte(text)) }
	otherFormat := encode(`{"v":"meta.k8s.io/v2","rv":7,"start":"a/b"}`)
	for token, want := range map[string]string{
		encode(`{"v":"meta.k8s.io/v1","rv":7,"start":"a/b"}`): encode(`{"v":"meta.k8s.io/v1","rv":-1,"start":"a/b"}`),
		otherFormat: otherFormat,
		"page 2":    "page 2",
		"":          "",
	} {
		if got := AtLatestRevision(token); got != want {
			t.Errorf("%q: got %q, want %q", token, got, want)
		}
	}
}

func TestLater(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"10", "9"}: true, {"9", "10"}: false, {"9", "9"}: false, {"x", "9"}: false, {"9", ""}: false,
	} {
		if got := Later(pair[0], pair[1]); got != want {
			t.Errorf("%q: got %t", pair, got)
		}
	}
}
