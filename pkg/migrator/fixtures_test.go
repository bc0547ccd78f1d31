package migrator

import (
	"errors"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
)

// widgetsStoredAs is a CRD with the versions v1 and v2, of which v2 is the storage version.
func widgetsStoredAs(storedVersions ...string) target {
	return target{servers: secrets("h1").servers, crd: crdmodel.From(&apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{Name: "widgets.example.com", UID: "u", Generation: 2, ResourceVersion: "9"},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group:    "example.com",
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{Name: "v1", Served: true}, {Name: "v2", Served: true, Storage: true}},
		},
		Status: apiextensionsv1.CustomResourceDefinitionStatus{StoredVersions: storedVersions},
	})}
}

// expectEnd compares the start of "success", "start over: WHY", "REASON: MESSAGE" or another error's text.
func expectEnd(t *testing.T, name string, err error, want string) {
	t.Helper()
	got := "success"
	if failure, failed := errors.AsType[*Error](err); failed {
		got = string(failure.Reason) + ": " + failure.Message
	} else if why, again := errors.AsType[startOver](err); again {
		got = "start over: " + string(why)
	} else if err != nil {
		got = err.Error()
	}
	if !strings.HasPrefix(got, want) {
		t.Errorf("%s: ends with %q, want %q", name, got, want)
	}
}
