package assurance

import (
	"maps"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

func resource(name string) catalog.Resource {
	return catalog.Resource{GVR: schema.ParseGroupResource(name).WithVersion("v1"), Kind: "Widget"}
}

func secrets(expect keyconfig.Expectation) Subject {
	return Subject{Resource: resource("secrets"), Expect: expect}
}

func aescbc(name string) keyconfig.Key { return keyconfig.Key{Provider: "aescbc", Name: name} }

func server(started float64, config string, reloads int) apiservers.Server {
	return apiservers.Server{Metrics: apiservers.Metrics{Started: started, ConfigHash: config, Reloads: reloads}}
}

// wrote returns a server after one more write under each key. An empty resource is how older servers count.
func wrote(s apiservers.Server, resource string, keys ...string) apiservers.Server {
	operations := map[apiservers.Series]int{}
	maps.Copy(operations, s.Operations)
	for _, key := range keys {
		for _, prefix := range []string{"k8s:enc:aescbc:v1:", key + ":"} {
			operations[apiservers.Series{Direction: apiservers.Writes, Resource: resource, Prefix: prefix}]++
		}
	}
	s.Operations = operations
	return s
}

func state(servers ...apiservers.Server) apiservers.State { return apiservers.State{Servers: servers} }

// writing gives one server to each key.
func writing(names ...string) (each [][]keyconfig.Key) {
	for _, name := range names {
		each = append(each, []keyconfig.Key{aescbc(name)})
	}
	return each
}

// expectText wants no text at all for an empty want.
func expectText(t *testing.T, name, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) || (got == "") != (want == "") {
		t.Errorf("%s: got %q, want %q", name, got, want)
	}
}
