package writer

import (
	"net/http"
	"strings"
	"testing"
)

// etcd's limit can be lower than its default, and no API shows it.
func TestALargeObjectKeepsItsOwnersUnderAnUnknownLimit(t *testing.T) {
	large := func(resourceVersion string, owners ...string) answer {
		return object(resourceVersion, owners...).withSpec(`{"x":"` + strings.Repeat("x", largeObject) + `"}`)
	}
	// Two entries of one manager have the object read.
	listed, predicted := large("5", "m v1", "m v2"), large("5", "m v2")
	tooLarge := refusal(http.StatusInternalServerError, "", "etcdserver: request is too large")
	for name, c := range map[string]struct {
		answers        []answer
		requests, want string
	}{
		"it fits":                {[]answer{listed, predicted, large("6", "m v1", "m v2"), large("7", "m v2")}, "get merge? apply merge", "rewritten, relabelled"},
		"the apply does not fit": {[]answer{listed, predicted, tooLarge, listed}, "get merge? apply get", "failed; TooLarge: it is too large for etcd's size limit"},
		"only the relabel does not fit": {[]answer{listed, predicted, large("6", "m v1", "m v2"), large("7"), large("8", "m v1", "m v2")},
			"get merge? apply merge merge", "failed; TooLarge: it is too large for etcd's size limit"},
	} {
		r, client := newRetrier(c.answers...)
		r.Writer.CRD = definition(t, "None")
		if err := r.Admit(t.Context()); err != nil {
			t.Fatal(err)
		}
		got := describe(r.Write(t.Context(), t.Context(), listed.task()))
		if !matches(got, c.want) || client.log() != c.requests {
			t.Errorf("%s: %q after %q", name, got, client.log())
		}
		if last := client.requests[len(client.requests)-1]; strings.HasSuffix(c.requests, "merge merge") && !strings.Contains(string(last.Patch), "example.com/v1") {
			t.Errorf("%s: the old entries were not put back: %s", name, last.Patch)
		}
	}
}
