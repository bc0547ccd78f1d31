package etcd

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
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

func (values) Prefix() string { return "/registry/" }

func TestScansKeepToWholeDirectories(t *testing.T) {
	const old = "k8s:enc:aescbc:v1:k1:ciphertext"
	source := values{"secrets/a/x": old, "secrets/ab/y": old, "secretstores/a/z": old, "configmaps/a/plain": "{}"}

	var names []string
	err := Decoder{}.ScanObjects(
		t.Context(),
		source,
		schema.GroupResource{},
		"secrets/",
		[]string{"a"},
		func(o Object) { names = append(names, o.Name+" "+o.Form.Key.String()) },
	)
	if err != nil || fmt.Sprint(names) != "[a/x aescbc:k1]" {
		t.Errorf("objects %v: %v", names, err)
	}
	outside, err := Decoder{Prefix: "/registry/"}.ScanOutside(t.Context(), source, []string{"secrets/"}, []string{"secrets/"})
	if err != nil || len(outside) != 1 || fmt.Sprint(outside[0].Keys) != "[/registry/secretstores/a/z]" {
		t.Errorf("outside %v: %v", outside, err)
	}
	if _, err := (Decoder{}).ScanOutside(t.Context(), source, nil, []string{"leases/"}); err == nil {
		t.Error("a scan that misses what is known to be there is believed")
	}
}

func TestResourceOf(t *testing.T) {
	layout := NewLayout()
	for path, want := range map[string]string{
		"secrets/a/b": "secrets", "minions/a": "nodes", "services/specs/a/b": "services", "services/endpoints/a/b": "endpoints",
		"ingress/a/b": "ingresses.networking.k8s.io", "deployments/a/b": "deployments.apps", "events/a/b": "events",
		"networkpolicies/a/b": "networkpolicies.networking.k8s.io", "example.com/secrets/a/b": "secrets.example.com",
		"podsecuritypolicy/a": "podsecuritypolicy.unknown",
	} {
		if got, isResource := layout.ResourceOf(path); got.String() != want || !isResource {
			t.Errorf("%s belongs to %s", path, got)
		}
	}
	if _, isResource := layout.ResourceOf("ranges/servicenodeports"); isResource {
		t.Error("the API server's own record counts as a resource")
	}
}
