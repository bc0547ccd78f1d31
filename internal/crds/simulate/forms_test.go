package simulate

import (
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/svm-controller/svm-controller/internal/crds/crdtest"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
)

func TestFullestVersion(t *testing.T) {
	for name, c := range map[string]struct {
		crd, want string
		nullsInV2 bool
	}{
		"one schema":                      {crd: "v1=a v2:storage=a", want: "v1"},
		"one has more":                    {crd: "v1=a v2:storage=ab", want: "v2"},
		"each has a field of its own":     {crd: "v1=a v2:storage=b"},
		"the one with more is not served": {crd: "v1=a v2:storage,unserved=ab", want: "v1"},
		"a webhook":                       {crd: "v1=a v2:storage=a webhook"},
		"only one shows nulls":            {crd: "v1=a v2:storage=a", nullsInV2: true, want: "v2"},
	} {
		crd := crdtest.CRD(c.crd)
		if c.nullsInV2 {
			crd.Spec.Versions[1].Schema.OpenAPIV3Schema.Properties["spec"].Properties["a"] = apiextensionsv1.JSONSchemaProps{Type: "string", Nullable: true}
		}
		if got := New(crdmodel.WithSchemas(crd), nil).FullestVersion(); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
