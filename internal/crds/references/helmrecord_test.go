package references

import (
	"encoding/json"
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func toV2(object *unstructured.Unstructured) bool {
	old := object.GetAPIVersion() == "example.com/v1"
	if old {
		object.SetAPIVersion("example.com/v2")
	}
	return old
}

func TestRewrite(t *testing.T) {
	const (
		old, moved = "apiVersion: example.com/v1\nkind: Widget\n", "apiVersion: example.com/v2\nkind: Widget\n"
		other      = "---\n# Source: b.yaml\nkind:   ConfigMap # example.com/v1\napiVersion: v1\ndata:\n  a: |\n    ---\n    apiVersion: example.com/v1\n"
	)
	for name, c := range map[string]struct{ manifest, want string }{
		"other documents keep their bytes": {"---\n# Source: a.yaml\n" + old + other, "---\n# Source: a.yaml\n" + moved + other},
		"nothing to move":                  {other, ""},
		"quoted, with CRLF":                {"---\r\nkind: Widget\r\napiVersion: \"example.com/v1\"\r\n", "---\n" + moved},
		"JSON":                             {`{"apiVersion": "example.com/v1", "kind": "Widget"}`, moved},
		"a large integer":                  {old + "size: 9007199254740993\n", moved + "size: 9007199254740993\n"},
		"a List": {
			"apiVersion: v1\nkind: List\nitems: [{apiVersion: example.com/v1, kind: Widget}]",
			"apiVersion: v1\nitems:\n- apiVersion: example.com/v2\n  kind: Widget\nkind: List\n",
		},
	} {
		record := func(manifest string) map[string]json.RawMessage {
			quoted, _ := json.Marshal(manifest)
			return map[string]json.RawMessage{"manifest": quoted, "hooks": []byte(`[{"manifest":` + string(quoted) + `,"weight":1}]`), "later": []byte(`{"n":9007199254740993}`)}
		}
		text, err := compress(record(c.manifest))
		if err == nil {
			text, err = rewriteRecord(text, []string{"example.com"}, toV2)
		}
		if err != nil || (text == nil) != (c.want == "") {
			t.Fatalf("%s: got %q, %v", name, text, err)
		}
		if text == nil {
			continue
		}
		var got map[string]json.RawMessage
		decoded, err := decompress(text)
		if diff := cmp.Diff(nil, errors.Join(err, json.Unmarshal(decoded, &got))) + cmp.Diff(record(c.want), got); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestADamagedRecordIsNotQuoted(t *testing.T) {
	wrongType, _ := compress(map[string]json.RawMessage{"manifest": []byte(`["password"]`)})
	for _, text := range [][]byte{nil, []byte("password"), wrongType, wrongType[:len(wrongType)/2]} {
		if _, err := rewriteRecord(text, nil, toV2); !errors.Is(err, errUnreadable) {
			t.Errorf("%q: got %v", text, err)
		}
	}
}
