package apierror

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"unicode"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

func statusError(code int32, message string) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{Code: code, Message: message}}
}

func TestClassify(t *testing.T) {
	for err, want := range map[error]Class{
		io.ErrUnexpectedEOF:                                                                                                  Unreachable,
		statusError(503, "shutting down"):                                                                                    Unreachable,
		statusError(500, "etcdserver: leader changed"):                                                                       Unreachable,
		statusError(403, "not yet ready to handle request"):                                                                  Unreachable,
		statusError(429, "too many requests"):                                                                                Throttled,
		statusError(500, `failed calling webhook "a": connection refused`):                                                   DependencyDown,
		statusError(500, "conversion webhook for Widget failed"):                                                             DependencyDown,
		statusError(504, "request did not complete"):                                                                         DependencyDown,
		statusError(403, `User "u" cannot patch resource "secrets"`):                                                         Denied,
		statusError(403, "maximum storage usage is 1Gi, and this cannot be exceeded"):                                        Refused,
		statusError(500, "etcdserver: request is too large"):                                                                 Refused,
		statusError(500, "request to convert CR to an invalid group/version: a/v1"):                                          Refused,
		statusError(500, "etcdserver: mvcc: database space exceeded"):                                                        EtcdFull,
		statusError(500, `unable to transform key "/r/s/a/b": no matching prefix found`):                                     Unreadable,
		statusError(500, "the stored data is not a multiple of the block size"):                                              Unreadable,
		statusError(500, "invalid PKCS7 data (empty or not padded)"):                                                         Unreadable,
		apierrors.NewServerTimeout(schema.GroupResource{Resource: "secrets"}, "get", 2):                                      Unreachable,
		statusError(500, `unable to transform key "/r/s/a/my-webhook-ca": no matching prefix found`):                         Unreadable,
		statusError(500, `unable to transform key "/r/roles/a/etcdserver: denied request": no matching prefix found`):        Unreadable,
		statusError(500, "corrupt object, Code: 7, Key: /r/roles/a/rpc error, ResourceVersion: 0: no matching prefix found"): Unreadable,
		statusError(500, "request to convert CR from an invalid group/version: a/v1"):                                        Unreadable,
		statusError(500, `no kind "ResourceClaim" is registered for version "resource.k8s.io/v1alpha2" in scheme`):           Unreadable,
		&fs.PathError{Op: "open", Err: syscall.ENOSPC}:                                                                       Local,
		errors.New("no size is shown"):                                                                                       Local,
		Outage{errors.New("the stream ended")}:                                                                               Unreachable,
		&url.Error{Op: "Get", Err: syscall.ECONNREFUSED}:                                                                     Unreachable,
		statusError(500, "something else"):                                                                                   Unexplained,
	} {
		if got := Classify(fmt.Errorf("wrapped: %w", err)); got != want {
			t.Errorf("%v: class %d, want %d", err, got, want)
		}
	}
}

// Whatever code and words a webhook picks, its denial is about one object, and no 404 but the object's own means deleted.
func TestNoDenialPassesForAnythingElse(t *testing.T) {
	words := []string{"database space exceeded", "etcdserver: ", "webhook", "not found", "uid mismatch", "unable to transform", `cannot patch resource "x"`, "\x1b[2J"}
	random := rand.New(rand.NewPCG(1, 0))
	for range 5000 {
		code, text := 300+random.Int32N(300), words[random.IntN(len(words))]+words[random.IntN(len(words))]
		if class := Classify(statusError(code, `admission webhook "a" denied the request: `+text)); class != Refused {
			t.Fatalf("denial %d %q: class %d", code, text, class)
		}
		plain := statusError(code, text)
		if class := Classify(plain); code/100 == 4 && (class == EtcdFull || class == DependencyDown || class == Unreadable) {
			t.Fatalf("%d %q: class %d belongs to server errors", code, text, class)
		}
		kind, name := []string{"secrets", "namespaces"}[random.IntN(2)], []string{"a", "b"}[random.IntN(2)]
		detailed := apierrors.NewNotFound(schema.GroupResource{Resource: kind}, name)
		detailed.ErrStatus.Code = []int32{http.StatusNotFound, code}[random.IntN(2)]
		want := kind == "secrets" && name == "a" && detailed.ErrStatus.Code == http.StatusNotFound
		if IsGone(plain, "secrets", "a") || IsGone(detailed, "secrets", "a") != want {
			t.Fatalf("%+v: gone should be %v", detailed.ErrStatus, want)
		}
	}
}

func TestMessageHasNoValues(t *testing.T) {
	const secret = `hunter2": {x, y`
	path := field.NewPath("spec", "password")
	for _, err := range []error{
		field.Invalid(path, secret, "too weak"),
		field.Invalid(path, field.OmitValueType{}, "too weak"),
		field.Invalid(path, map[string]string{"k": secret}, "too weak"),
		field.Invalid(path, secret, fmt.Sprintf("too weak: must be of type date: %q", secret)),
		field.ErrorList{field.Duplicate(path, []string{secret}), field.NotSupported(path, secret, []string{"too weak"})}.ToAggregate(),
		errors.New(`spec.password: Invalid value: core.Thing{Value:"hunter2", Next:(*int)(nil)}: too weak`),
		errors.New(`spec.password: too weak, got &value.valueUnstructured{Value:"hunter2"}`),
	} {
		if got := Message(err); strings.Contains(got, "hunter2") || !strings.Contains(got, "spec.password") || !strings.Contains(got, "too weak") {
			t.Errorf("%v\nbecame %s", err, got)
		}
	}
}

func TestMessageAboutAnObjectHasNoneOfItsValues(t *testing.T) {
	object := json.RawMessage(`{"kind":"Secret","metadata":{"name":"login","annotations":{"a":"sesame"}},"data":{"k":"aHVudGVyMg=="},"spec":{"pins":[73519]}}`)
	const want = "login: (omitted), (omitted) and (omitted) are too weak for a Secret"
	if got := MessageAbout(errors.New("login: hunter2, sesame and 73519 are too weak for a Secret"), object); got != want {
		t.Errorf("got %q", got)
	}
}

func TestNamesStayWhole(t *testing.T) {
	object := json.RawMessage(`{"apiVersion":"kafka.example.com/v1","kind":"KafkaConnect","metadata":{"name":"my-connect-cluster"},
		"spec":{"group":"connect-cluster","type":"kafka","password":"my-connect-cluster-9"}}`)
	const names = `kafkas.kafka.example.com "my-connect-cluster" is forbidden: admission webhook "kafka.example.org" denied the request: `
	got := MessageAbout(errors.New(names+"kafka, connect-cluster, my-connect-cluster-9"), object)
	if want := names + "(omitted), (omitted), (omitted)"; got != want {
		t.Errorf("got %q", got)
	}
}

// A name never decides a class, a quoted value never shows, and a message is one printable line.
func FuzzMessages(f *testing.F) {
	for _, seed := range []string{"cert-manager-webhook-ca", `etcdserver: " denied request`, "a\x1b[2J\n", `\`, `{"a":[`, "Invalid value: "} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		unreadable := statusError(500, fmt.Sprintf("unable to transform key %q: no matching prefix found", "/registry/secrets/a/"+text))
		if class := Classify(unreadable); class != Unreadable {
			t.Errorf("%v: class %d", unreadable, class)
		}
		const secret = "hunter2"
		for _, err := range []error{field.Invalid(field.NewPath("spec"), text+secret, "too weak"), field.Duplicate(field.NewPath("spec"), []string{text, secret})} {
			if got := Message(err); strings.Contains(got, secret) {
				t.Errorf("%v became %s", err, got)
			}
		}
		got := MessageAbout(errors.New(text), json.RawMessage(text))
		if strings.ContainsFunc(got, unicode.IsControl) || len(got) > maxMessage+len("...") {
			t.Errorf("%q became %s", text, strconv.Quote(got))
		}
	})
}
