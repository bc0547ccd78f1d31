package derived

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/svm-controller/svm-controller/internal/migrate/svmclient"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/fakeapi"
)

// Digests are in stored records and in the names of existing migrations, so no release may change them.
func TestDigestsAreStable(t *testing.T) {
	for want, parts := range map[string][]string{"20e8cdb5b4093e18": {"secrets"}, "59b271ae1bbcb1d3": {"a", "b"}} {
		if got := Digest(parts...); got != want {
			t.Errorf("%q: got %s", parts, got)
		}
	}
}

func TestNamesAreValidAndTellIdentitiesApart(t *testing.T) {
	const room = validation.DNS1123LabelMaxLength - DigestLength - 1
	for _, hint := range []string{
		"auto-secrets",
		strings.Repeat("a", 253),
		strings.Repeat("a", room-1) + ".example.com",
		strings.Repeat("a", room-1) + "-b",
	} {
		name := Name(hint, "ab", "c")
		if len(name) > validation.DNS1123LabelMaxLength || len(validation.IsDNS1123Subdomain(name)) > 0 {
			t.Errorf("%q is not valid", name)
		}
		if name == Name(hint, "a", "bc") {
			t.Errorf("two identities are both named %q", name)
		}
	}
}

func TestAnOutdatedCacheIsNoError(t *testing.T) {
	migration := &svmv1.StorageVersionMigration{ObjectMeta: metav1.ObjectMeta{Name: "one", UID: "the-uid"}}
	for _, test := range []struct {
		code             int
		reason           metav1.StatusReason
		created, deleted bool
	}{
		{code: http.StatusConflict, reason: metav1.StatusReasonAlreadyExists, created: true},
		{code: http.StatusConflict, reason: metav1.StatusReasonConflict, deleted: true},
		{code: http.StatusNotFound, reason: metav1.StatusReasonNotFound, deleted: true},
		{code: http.StatusForbidden, reason: metav1.StatusReasonForbidden},
	} {
		var lastBody []byte
		client, err := svmclient.New(fakeapi.Config(func(w http.ResponseWriter, r *http.Request) {
			lastBody, _ = io.ReadAll(r.Body)
			w.WriteHeader(test.code)
			fmt.Fprintf(w, `{"apiVersion":"v1","kind":"Status","status":"Failure","code":%d,"reason":%q}`, test.code, test.reason)
		}))
		if err != nil {
			t.Fatal(err)
		}
		if err := Create(t.Context(), client, migration); (err == nil) != test.created {
			t.Errorf("%s: Create gives %v", test.reason, err)
		}
		if err := Delete(t.Context(), client, migration); (err == nil) != test.deleted {
			t.Errorf("%s: Delete gives %v", test.reason, err)
		}
		if !strings.Contains(string(lastBody), `"preconditions":{"uid":"the-uid"}`) {
			t.Errorf("the deletion could hit a newer migration: %s", lastBody)
		}
	}
}
