package writer

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

func TestOutcomes(t *testing.T) {
	var (
		dryRun   = func(w *Writer) { w.DryRun = true }
		refuse   = func(w *Writer) { w.Gate.Allowed = nil }
		keep     = func(w *Writer) { w.RelabelOld = false }
		owned    = func(resourceVersion string) answer { return object(resourceVersion, "m v2") }
		old      = object("5", "m v1")
		removed  = object("5", "m v0")
		unserved = object("5", "m v1beta1")
	)
	const metadataChanged = "its generation, labels, annotations, finalizers or owner references"
	var alwaysNewer []answer
	for i := range maxConflicts {
		alwaysNewer = append(alwaysNewer, conflict, object(strconv.Itoa(6+i), "m v1"))
	}
	for name, c := range map[string]struct {
		conversion string // Empty for a resource without a CRD.
		set        func(*Writer)
		mutable    bool
		listed     answer
		known      Outcome
		answers    []answer
		requests   string
		want       string
	}{
		"stale":                          {listed: owned("5"), answers: []answer{owned("6")}, requests: "apply", want: "rewritten"},
		"already current":                {listed: owned("5"), answers: []answer{owned("5")}, requests: "apply", want: "current"},
		"known to be done":               {listed: owned("5"), known: Current, want: "current"},
		"no owners":                      {listed: object("5"), answers: []answer{object("6")}, requests: "merge", want: "rewritten"},
		"no uid":                         {listed: owned("5").withUID(""), answers: []answer{owned("6")}, requests: "merge", want: "rewritten"},
		"named but not read by the list": {listed: object("").withUID(""), answers: []answer{owned("5"), owned("6")}, requests: "get apply", want: "rewritten"},

		"updated since":                 {listed: owned("5"), answers: []answer{conflict, owned("7")}, requests: "apply get", want: "superseded"},
		"recreated since":               {listed: owned("5"), answers: []answer{invalid, owned("7").withUID("u2")}, requests: "apply get", want: "superseded"},
		"deleted since":                 {listed: owned("5"), answers: []answer{conflict, gone}, requests: "apply get", want: "deleted"},
		"deleted, seen as a 403":        {listed: owned("5"), answers: []answer{denied, gone}, requests: "apply get", want: "deleted"},
		"a conflict is not believed":    {listed: owned("5"), answers: []answer{conflict, owned("5")}, requests: "apply get", want: "error: modified"},
		"a write's 404 is not believed": {listed: owned("5"), answers: []answer{gone, owned("5")}, requests: "apply get", want: `error: widgets "a" not found`},
		"another thing's 404":           {listed: owned("5"), answers: []answer{invalid, notFound("namespaces", "ns")}, requests: "apply get", want: "error: bad spec"},
		"refused, may not read":         {listed: owned("5"), answers: []answer{invalid, denied}, requests: "apply get", want: "error: bad spec"},
		"refused, then an outage":       {listed: owned("5"), answers: []answer{invalid, unreachable}, requests: "apply get", want: "error: connection refused"},
		"first read is refused":         {listed: object(""), answers: []answer{invalid}, requests: "get", want: "error: bad spec"},
		"an outage":                     {listed: owned("5"), answers: []answer{webhookDown}, requests: "apply", want: "error: failed calling webhook"},

		"metadata mutated": {listed: owned("5"), answers: []answer{owned("6").withLabel()}, requests: "apply", want: "rewritten; Mutated: changed by admission: " + metadataChanged},
		"owner dropped":    {listed: owned("5"), answers: []answer{object("6")}, requests: "apply", want: "rewritten; Mutated: changed by admission: the managedFields entry of m"},
		"owner of a version that the server lacks": {set: func(w *Writer) { w.Serves = func(context.Context, string) bool { return false } },
			listed: owned("5"), answers: []answer{object("6")}, requests: "apply", want: "rewritten"},
		"etcd went back": {listed: owned("5"), answers: []answer{conflict, owned("4")}, requests: "apply get", want: "error: ns/a has gone back to an earlier state",
			set: func(w *Writer) { w.Resource.StorageVersionHash = "h" }},
		"a mutator that changes nothing": {mutable: true, listed: owned("5"), answers: []answer{owned("5"), owned("5"), owned("6")}, requests: "get apply? apply", want: "rewritten"},
		"a mutator that adds a label": {mutable: true, listed: owned("5"), answers: []answer{owned("5"), owned("5").withLabel(), owned("6").withLabel()},
			requests: "get apply? apply", want: "rewritten; Mutated: changed by admission: metadata.labels"},
		"a change of the spec is refused": {mutable: true, listed: owned("5"), answers: []answer{owned("5"), owned("5").withSpec(`{"x":"private"}`)},
			requests: "get apply?", want: "failed; WouldMutate: refusing to write it: admission would change spec.x."},
		"or saved first": {mutable: true, set: allow(KindMutated), listed: owned("5"), answers: []answer{owned("5"), owned("5").withSpec(`{"x":"private"}`), owned("6").withSpec(`{"x":"private"}`)},
			requests: "get apply? save apply", want: "rewritten; Mutated: changed by admission: spec.x; the original is saved in a safe place"},
		"updated before the read": {mutable: true, listed: owned("5"), answers: []answer{owned("7")}, requests: "get", want: "superseded"},
		"mutation by unlisted admission refused": {set: refuse, listed: owned("5"), answers: []answer{owned("5"), owned("5").withSpec(`{"x":"private"}`)},
			requests: "get apply?", want: "failed; WouldMutate: refusing to write it: admission would change spec.x."},
		"nothing to refuse": {set: refuse, listed: owned("5"), answers: []answer{owned("5"), owned("5"), owned("6")}, requests: "get apply? apply", want: "rewritten"},
		"mutated only for real": {set: refuse, listed: owned("5"), answers: []answer{owned("5"), owned("5"), owned("6").withLabel()},
			requests: "get apply? apply", want: "rewritten; Mutated: changed by admission: metadata.labels"},

		"dry run": {set: dryRun, listed: owned("5"), answers: []answer{owned("5"), owned("6")}, requests: "get apply?", want: "current"},
		"dry run of a relabel": {conversion: "None", set: dryRun, listed: old, answers: []answer{old, owned("5")},
			requests: "get json?", want: "current, relabelled; Relabelled: managedFields would move to v2: m (example.com/v1)"},

		"relabel by index": {conversion: "None", listed: old, answers: []answer{owned("6")}, requests: "json", want: "rewritten, relabelled"},
		"a default is not left ours": {conversion: "None", listed: old, answers: []answer{object("6", "m v2", FieldManager+" v2"), owned("7")},
			requests: "json merge", want: "rewritten, relabelled"},
		"relabel although current": {conversion: "None", listed: old, known: Current, answers: []answer{owned("6")}, requests: "json", want: "rewritten, relabelled"},
		"relabel of twin entries": {conversion: "None", listed: object("5", "m v1", "m v2"), answers: []answer{object("5", "m v1", "m v2"), owned("6")},
			requests: "get merge", want: "rewritten, relabelled"},
		"relabel follows an update": {conversion: "None", listed: old, answers: []answer{conflict, object("7", "m v1"), owned("8")},
			requests: "json get json", want: "rewritten, relabelled"},
		"but not for ever":        {conversion: "None", listed: old, answers: alwaysNewer, requests: "json" + strings.Repeat(" get json", maxConflicts-1), want: "error: another client keeps changing ns/a"},
		"a lasting version stays": {conversion: "None", listed: object("5", "m v3"), answers: []answer{owned("6")}, requests: "apply", want: "rewritten"},
		"unless all move": {conversion: "None", set: func(w *Writer) { w.RelabelAll = true }, listed: object("5", "m v3"), answers: []answer{owned("6")},
			requests: "json", want: "rewritten, relabelled"},
		"no trim, no relabel": {conversion: "None", set: func(w *Writer) { w.Trimming = false }, listed: old, answers: []answer{owned("6")}, requests: "apply", want: "rewritten"},
		"an old version moves behind a webhook too": {conversion: "Webhook", listed: unserved, answers: []answer{unserved, owned("5"), owned("6")},
			requests: "get merge? merge", want: "rewritten, relabelled"},
		"a removed one moves, dry run first": {conversion: "Webhook", listed: removed, answers: []answer{removed, owned("5"), owned("6")},
			requests: "get merge? merge", want: "rewritten, relabelled"},
		"the dry run loses the owners": {conversion: "Webhook", listed: removed, answers: []answer{removed, object("5")}, requests: "get merge?", want: "error: " + errOwnersErased.Error()},
		"keep an old version":          {conversion: "None", set: keep, listed: old, answers: []answer{owned("6")}, requests: "apply", want: "rewritten"},
		"keep a removed version": {conversion: "None", set: keep, listed: removed,
			want: "failed; ManagedFields: refusing to write it: a write would erase managedFields, which name a version that the CRD no longer has: m (example.com/v0). Set spec.managedFields: Auto"},
	} {
		t.Run(name, func(t *testing.T) {
			w, client := newWriter(c.answers...)
			if c.conversion != "" {
				w.CRD = definition(t, c.conversion)
			}
			if c.conversion == "Webhook" {
				w.CRD = allStoredAsV2(t)
			}
			if c.set != nil {
				c.set(w)
			}
			w.suspicion.unlisted = !c.mutable
			writes := 0
			w.OnWrite = func(time.Duration) { writes++ }
			task := c.listed.task()
			task.Known = c.known
			if got := describe(w.Try(t.Context(), task)); !matches(got, c.want) || client.log() != c.requests {
				t.Errorf("got  %q after %q\nwant %q after %q", got, client.log(), c.want, c.requests)
			}
			if (writes > 0) != (!w.DryRun && len(c.answers) > 0 && (strings.HasPrefix(c.want, "rewritten") || c.want == "current")) {
				t.Errorf("%d writes were observed", writes)
			}
		})
	}
}

// allStoredAsV2 is a CRD with a conversion webhook, whose objects have no value to lose.
func allStoredAsV2(t *testing.T) *crdmodel.Definition {
	d := definition(t, "Webhook")
	d.Status.StoredVersions = []string{"v2"}
	return d
}

func TestRequests(t *testing.T) {
	const (
		objectPath = "/apis/example.com/v2/namespaces/ns/widgets/a"
		query      = "?fieldManager=svm-controller&fieldValidation=Ignore"
		apply      = `&force=true {"kind":"Widget","apiVersion":"example.com/%s","metadata":{"name":"a","namespace":"ns","uid":"u1","resourceVersion":"5"}}`
	)
	for name, c := range map[string]struct {
		listed      answer
		subresource string
		want        string
	}{
		"apply":       {object("5", "m v2"), "", objectPath + query + fmt.Sprintf(apply, "v2")},
		"subresource": {object("5", "m v2"), "status", objectPath + "/status" + query + fmt.Sprintf(apply, "v2")},
		"alias":       {object("5", "m v3"), "", "/apis/example.com/v3/namespaces/ns/widgets/a" + query + fmt.Sprintf(apply, "v3")},
		"merge":       {object("5"), "", objectPath + query + ` {"metadata":{"uid":"u1","resourceVersion":"5"}}`},
		"relabel, never through the subresource": {object("5", "m v2", "n v1"), "status", objectPath + query +
			` [{"op":"replace","path":"/metadata/uid","value":"u1"},{"op":"replace","path":"/metadata/resourceVersion","value":"5"},` +
			`{"op":"replace","path":"/metadata/managedFields/1/apiVersion","value":"example.com/v2"}]`},
	} {
		w, client := newWriter(object("6", "m v2", "n v2"))
		w.CRD, w.Subresource = definition(t, "None"), c.subresource
		w.Resource.Aliases = []schema.GroupVersionResource{w.Resource.GVR.GroupResource().WithVersion("v3")}
		if _, err := w.Try(t.Context(), c.listed.task()); err != nil {
			t.Fatal(err)
		}
		sent := client.requests[0]
		if got := fmt.Sprintf("%s?%s %s", sent.Path, sent.Query.Encode(), sent.Patch); got != c.want {
			t.Errorf("%s:\ngot  %s\nwant %s", name, got, c.want)
		}
	}
}

func TestADryRunWriterCannotSendARealWrite(t *testing.T) {
	w, client := newWriter(object("5"))
	w.DryRun = true
	if _, err := w.send(t.Context(), write{object: object("5").task().Object, through: w.Resource.GVR}); err != nil || client.log() != "merge?" {
		t.Errorf("sent %q: %v", client.log(), err)
	}
}

func TestErasedManagedFieldsArePutBackOnTheSameObjectOnly(t *testing.T) {
	listed := object("5", "m v0")
	for uid, want := range map[types.UID]string{"u1": "rewritten, relabelled", "u2": "superseded"} {
		w, client := newWriter(listed, object("5", "m v2"), object("6"), object("6").withUID(uid), object("6", "m v2"), object("7", "m v2"))
		w.CRD = allStoredAsV2(t)
		task := listed.task()
		if _, err := w.Try(t.Context(), task); !errors.Is(err, errOwnersErased) {
			t.Fatalf("first attempt: %v", err)
		}
		got := describe(w.Try(t.Context(), task))
		restored := strings.Contains(string(client.requests[len(client.requests)-1].Patch), `"manager":"m","operation":"Update","apiVersion":"example.com/v2"`)
		if got != want || restored != (uid == "u1") {
			t.Errorf("uid %s: %s after %q, restored: %t", uid, got, client.log(), restored)
		}
	}
}

func TestOnlyKeepWarnsOfOldVersions(t *testing.T) {
	for relabels, want := range map[bool]string{true: "", false: "managedFields still name an old version: m (example.com/v1)"} {
		w, _ := newWriter()
		got := ""
		w.CRD, w.RelabelOld = definition(t, "Webhook"), relabels
		w.Warn = func(warning string) { got += strings.Split(warning, ". ")[0] }
		w.WarnOfOldVersions([]gcmonitor.Object{object("5", "m v1", "n v3").task().Object})
		if got != want {
			t.Errorf("relabels %t: %q", relabels, got)
		}
	}
}
