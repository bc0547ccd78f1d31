package writer

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
	testingclock "k8s.io/utils/clock/testing"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/engine/backup"
	"github.com/svm-controller/svm-controller/internal/engine/pacing"
	"github.com/svm-controller/svm-controller/internal/verdict"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// answer is the fake server's reply to one request: an error, or an object.
type answer struct {
	err  error
	meta metav1.ObjectMeta
	spec string
}

// object returns ns/a at a resourceVersion, with owners given as "manager version".
func object(resourceVersion string, owners ...string) answer {
	meta := metav1.ObjectMeta{Namespace: "ns", Name: "a", UID: "u1", ResourceVersion: resourceVersion}
	for _, owner := range owners {
		manager, version, _ := strings.Cut(owner, " ")
		meta.ManagedFields = append(meta.ManagedFields, metav1.ManagedFieldsEntry{
			Manager: manager, APIVersion: "example.com/" + version, Operation: metav1.ManagedFieldsOperationUpdate,
		})
	}
	return answer{meta: meta, spec: "{}"}
}

func (a answer) withSpec(spec string) answer  { a.spec = spec; return a }
func (a answer) withUID(uid types.UID) answer { a.meta.UID = uid; return a }
func (a answer) withLabel() answer            { a.meta.Labels = map[string]string{"added": "private"}; return a }
func (a answer) task() *Task                  { return &Task{Object: gcmonitor.NewObject(&a.meta)} }

func refusal(code int32, reason metav1.StatusReason, message string) answer {
	return answer{err: &apierrors.StatusError{ErrStatus: metav1.Status{Code: code, Reason: reason, Message: message}}}
}

func notFound(resource, name string) answer {
	return answer{err: apierrors.NewNotFound(schema.GroupResource{Resource: resource}, name)}
}

var (
	conflict    = refusal(http.StatusConflict, metav1.StatusReasonConflict, "modified")
	invalid     = refusal(http.StatusUnprocessableEntity, metav1.StatusReasonInvalid, "bad spec")
	denied      = refusal(http.StatusForbidden, metav1.StatusReasonForbidden, `user cannot patch resource "widgets"`)
	unexplained = refusal(http.StatusInternalServerError, "", "it broke")
	webhookDown = refusal(http.StatusInternalServerError, metav1.StatusReasonInternalError, "failed calling webhook")
	unreadable  = refusal(http.StatusInternalServerError, "", "no matching prefix found")
	etcdFull    = refusal(http.StatusInternalServerError, "", "etcdserver: mvcc: database space exceeded")
	unreachable = answer{err: apierror.Outage{Err: errors.New("connection refused")}}
	gone        = notFound("widgets", "a")
)

// fakeClient gives its answers in order, and then repeats the last.
type fakeClient struct {
	answers  []answer
	requests []metaclient.Request
	// savedAfter has, for each original that was saved, the number of requests before it.
	savedAfter []int
	// during, if set, is called in each request.
	during func()
}

func (c *fakeClient) Do(ctx context.Context, request metaclient.Request) (metaclient.Reply, error) {
	c.requests = append(c.requests, request)
	if c.during != nil {
		c.during()
	}
	if len(c.answers) == 0 || len(c.requests) > 1000 {
		panic("unexpected request: " + c.log())
	}
	next := c.answers[min(len(c.requests), len(c.answers))-1]
	if err := cmp.Or(ctx.Err(), next.err); err != nil {
		return metaclient.Reply{}, err
	}
	meta, err := json.Marshal(next.meta)
	return metaclient.Reply{Body: fmt.Appendf(nil, `{"kind":"Widget","metadata":%s,"spec":%s}`, meta, next.spec)}, err
}

func (c *fakeClient) Size(context.Context, string) (int64, error) {
	panic("unexpected request for a size")
}

// log has a word for each request, with "?" for a dry run, and "save" for each saved original.
func (c *fakeClient) log() string {
	var words []string
	for i, request := range c.requests {
		if i == 0 && slices.Contains(c.savedAfter, 0) {
			words = append(words, "save")
		}
		word := map[types.PatchType]string{"": "get", types.ApplyYAMLPatchType: "apply", types.MergePatchType: "merge", types.JSONPatchType: "json"}[request.PatchType]
		if request.Query.Get("dryRun") == metav1.DryRunAll {
			word += "?"
		}
		words = append(words, word)
		if slices.Contains(c.savedAfter, i+1) {
			words = append(words, "save")
		}
	}
	return strings.Join(words, " ")
}

// skippingClock is a fake clock on which every wait passes at once.
type skippingClock struct{ *testingclock.FakeClock }

func (c skippingClock) NewTimer(d time.Duration) clock.Timer {
	defer c.Step(d)
	return c.FakeClock.NewTimer(d)
}

// newWriter returns a writer of widgets.example.com through v2, with one place in flight.
func newWriter(answers ...answer) (*Writer, *fakeClient) {
	client, now := &fakeClient{answers: answers}, skippingClock{testingclock.NewFakeClock(time.Unix(1e9, 0))}
	w := &Writer{
		Client: client, Clock: now, Flow: pacing.New(1e6, 1e6, 1, now).NewFlow(pacing.Fast, func() float64 { return 0 }, func(time.Duration) {}),
		Resource: catalog.Resource{GVR: schema.GroupVersionResource{Group: "example.com", Version: "v2", Resource: "widgets"}, Kind: "Widget"},
		Trimming: true, RelabelOld: true, OnWrite: func(time.Duration) {}, Warn: func(string) {},
		Serves:  func(context.Context, string) bool { return true },
		Pruning: &Pruning{Stored: func(context.Context, gcmonitor.Object) (json.RawMessage, error) { return nil, nil }},
		Gate:    verdict.Gate{Allowed: []verdict.Kind{KindMetadataMutated}},
		Halt:    &Halt{},
		Save: func(context.Context, backup.Original) (string, error) {
			client.savedAfter = append(client.savedAfter, len(client.requests))
			return "a safe place", nil
		},
	}
	// As after a sample that found nothing.
	w.suspicion.unlisted, w.suspicion.sampled, w.suspicion.cleared = true, true, true
	return w, client
}

func allow(kinds ...verdict.Kind) func(*Writer) {
	return func(w *Writer) { w.Gate.Allowed = append(w.Gate.Allowed, kinds...) }
}

type staticBody string

func (b staticBody) RoundTrip(request *http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(string(b))), Request: request}, nil
}

// definition returns a CRD that stores v2, has stored v1 and the unserved v1beta1, also serves v3, and no longer has v0.
func definition(t *testing.T, conversion string) *crdmodel.Definition {
	t.Helper()
	client, err := metaclient.New(&rest.Config{Host: "127.0.0.1", Transport: staticBody(`{"apiVersion":"apiextensions.k8s.io/v1","kind":"CustomResourceDefinition",
		"metadata":{"name":"widgets.example.com"},"status":{"storedVersions":["v1beta1","v1","v2"]},
		"spec":{"group":"example.com","conversion":{"strategy":"` + conversion + `"},"versions":[
		{"name":"v1beta1"},{"name":"v1","served":true},{"name":"v2","served":true,"storage":true},{"name":"v3","served":true}]}}`)})
	if err != nil {
		t.Fatal(err)
	}
	found, err := crdmodel.Get(t.Context(), client, schema.GroupResource{Group: "example.com", Resource: "widgets"})
	if err != nil {
		t.Fatal(err)
	}
	return found
}

// describe returns a result or an error as one line.
func describe(result Result, err error) string {
	if err != nil {
		return "error: " + err.Error()
	}
	text := [...]string{Pending: "pending", Rewritten: "rewritten", Current: "current", Superseded: "superseded", Deleted: "deleted", Failed: "failed"}[result.Outcome]
	if result.Relabelled {
		text += ", relabelled"
	}
	for _, note := range result.Notes {
		text += "; " + note.Reason + ": " + note.Message
	}
	return text
}
