package simulate

import (
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/internal/crds/crdtest"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
)

func TestCallWebhook(t *testing.T) {
	requests := make(chan string, 1)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests <- strings.TrimSpace(r.URL.Path + " " + r.Header.Get("Authorization"))
		var review apiextensionsv1.ConversionReview
		crdtest.Must(0, json.NewDecoder(r.Body).Decode(&review))
		review.Response = &apiextensionsv1.ConversionResponse{UID: review.Request.UID, ConvertedObjects: review.Request.Objects, Result: metav1.Status{Status: metav1.StatusSuccess}}
		switch r.URL.Path {
		case "/moved":
			http.Redirect(w, r, "/", http.StatusTemporaryRedirect)
		case "/fails":
			review.Response.Result = metav1.Status{Status: metav1.StatusFailure, Message: "private"}
		case "/idle":
		default:
			review.Response.ConvertedObjects[0].Raw = []byte(`{"apiVersion": "example.com/v2", "kind": "Widget"}`)
		}
		crdtest.Must(0, json.NewEncoder(w).Encode(review))
	}))
	defer server.Close()
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	type target = apiextensionsv1.WebhookClientConfig
	at := func(path string) target { return target{URL: new(server.URL + path), CABundle: ca} }
	service := func(name string) target {
		return target{Service: &apiextensionsv1.ServiceReference{Namespace: "ns", Name: name, Path: new("/convert")}}
	}
	for name, c := range map[string]struct {
		target           target
		request, failure string
	}{
		"a URL gets no credentials": {at("/convert"), "/convert", ""},
		"a Service":                 {service("hook"), "/api/v1/namespaces/ns/services/https:hook:443/proxy/convert Bearer token", ""},
		"a path for a name":         {service("../secrets"), "", "no valid name"},
		"a redirect":                {at("/moved"), "/moved", "307"},
		"a failure":                 {at("/fails"), "/fails", "did not return"},
		"the old version":           {at("/idle"), "/idle", "did not return"},
	} {
		next := crdtest.Define("v1:storage v2 webhook")
		next.Spec.Conversion.Webhook.ClientConfig = &c.target
		cluster := &rest.Config{Host: server.URL, BearerToken: "token", TLSClientConfig: rest.TLSClientConfig{CAData: ca}}
		item := &unstructured.Unstructured{}
		item.SetAPIVersion("example.com/v1")
		item.SetKind("Widget")
		_, err := CallWebhook(cluster, crdmodel.Compare(crdtest.Define("v1:storage"), next))(t.Context(), item, "v2")
		if (err == nil) != (c.failure == "") || err != nil && (!strings.Contains(err.Error(), c.failure) || strings.Contains(err.Error(), "private")) {
			t.Errorf("%s: %v", name, err)
		}
		request := ""
		if len(requests) > 0 {
			request = <-requests
		}
		if request != c.request {
			t.Errorf("%s: the request was %q", name, request)
		}
	}
}
