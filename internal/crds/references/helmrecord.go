package references

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"
)

// maxRecordBytes bounds a record once it is unzipped. No real manifests in a Secret of 1 MiB come near it.
const maxRecordBytes = 128 << 20

// A decoder's own error could quote the record, which holds the release's Secrets.
var errUnreadable = errors.New("it is not a Helm release record")

var (
	documentStart   = regexp.MustCompile(`(?m)^---`)
	leadingComments = regexp.MustCompile(`^(\s*#.*\n)*`)
)

// recordText returns what Helm has stored in a Secret or a ConfigMap.
func recordText(record *unstructured.Unstructured) []byte {
	text, _, _ := unstructured.NestedString(record.Object, "data", "release")
	if record.GetKind() != "Secret" {
		return []byte(text)
	}
	decoded, _ := base64.StdEncoding.DecodeString(text) // The API server encoded it.
	return decoded
}

// objectEdit may change an object, and reports whether it did.
type objectEdit func(*unstructured.Unstructured) (changed bool)

// rewriteRecord hands each object of a record's manifest and hooks that mentions one of the API groups to edit.
// It takes and returns the text that Helm stores, which is nil if nothing changed. All other documents keep their bytes.
func rewriteRecord(text []byte, groups []string, edit objectEdit) ([]byte, error) {
	var release map[string]json.RawMessage
	decoded, err := decompress(text)
	if err != nil || json.Unmarshal(decoded, &release) != nil {
		return nil, errUnreadable
	}
	var hooks []map[string]json.RawMessage
	if release["hooks"] != nil && json.Unmarshal(release["hooks"], &hooks) != nil {
		return nil, errUnreadable
	}
	changed := false
	for _, holder := range append(slices.Clone(hooks), release) {
		var manifest string
		if holder["manifest"] != nil && json.Unmarshal(holder["manifest"], &manifest) != nil {
			return nil, errUnreadable
		}
		edited := editManifest(manifest, groups, edit)
		if edited != manifest {
			changed = true
			holder["manifest"], _ = json.Marshal(edited) // Any string can be encoded.
		}
	}
	if !changed {
		return nil, nil
	}
	if hooks != nil {
		release["hooks"], _ = json.Marshal(hooks) // They were decoded from JSON.
	}
	return compress(release)
}

func decompress(text []byte) ([]byte, error) {
	unzipped, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(text)))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(unzipped, maxRecordBytes))
}

func compress(release map[string]json.RawMessage) ([]byte, error) {
	var zipped bytes.Buffer
	writer, _ := gzip.NewWriterLevel(&zipped, gzip.BestCompression) // The level is valid.
	err := errors.Join(json.NewEncoder(writer).Encode(release), writer.Close())
	return base64.StdEncoding.AppendEncode(nil, zipped.Bytes()), err
}

func editManifest(manifest string, groups []string, edit objectEdit) string {
	documents := documentStart.Split(manifest, -1)
	for i, document := range documents {
		if !slices.ContainsFunc(groups, func(group string) bool { return strings.Contains(document, group) }) {
			continue
		}
		object := &unstructured.Unstructured{}
		asJSON, err := yaml.YAMLToJSON([]byte(document))
		if err != nil || object.UnmarshalJSON(asJSON) != nil {
			continue
		}
		if !editAll(object, edit) {
			continue
		}
		text, _ := yaml.Marshal(object.Object) // It was decoded from JSON.
		comments := leadingComments.FindString(document)
		if i > 0 && !strings.HasPrefix(comments, "\n") {
			comments = "\n" + comments
		}
		documents[i] = comments + string(text)
	}
	return strings.Join(documents, "---")
}

func editAll(object *unstructured.Unstructured, edit objectEdit) (changed bool) {
	if !object.IsList() || !strings.HasSuffix(object.GetKind(), "List") {
		return edit(object)
	}
	_ = object.EachListItem(func(item runtime.Object) error { // What is not an object names no version.
		changed = edit(item.(*unstructured.Unstructured)) || changed
		return nil
	})
	return changed
}
