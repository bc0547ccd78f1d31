package storage

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
)

// values is a Source with no server behind it.
type values map[string]string

func (v values) Scan(_ context.Context, dir string, each func(Value)) error {
	for _, path := range slices.Sorted(maps.Keys(v)) {
		if strings.HasPrefix(path, dir) {
			each(Value{Path: path, Revision: 1, Data: []byte(v[path])})
		}
	}
	return nil
}

func TestScansKeepToWholeDirectories(t *testing.T) {
	const old = "k8s:enc:aescbc:v1:k1:ciphertext"
	source := values{"secrets/a/x": old, "secrets/ab/y": old, "secretstores/a/z": old, "configmaps/a/plain": "{}"}

	var names []string
	err := ScanObjects(t.Context(), source, "secrets/", []string{"a"}, func(name string, _ int64, form Form) { names = append(names, name+" "+form.Key.String()) })
	if err != nil || fmt.Sprint(names) != "[a/x aescbc:k1]" {
		t.Errorf("objects %v: %v", names, err)
	}
	outside, err := EncryptedOutside(t.Context(), source, []string{"", "secrets/"})
	if err != nil || fmt.Sprint(outside) != "map[aescbc:k1:[secretstores/a/z]]" {
		t.Errorf("outside %v: %v", outside, err)
	}
}
