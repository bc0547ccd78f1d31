package apierror

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest/fake"
)

// The real client words the error, since its words are all that marks it.
func TestAReplyThatBreaksOffIsAnOutage(t *testing.T) {
	body := io.MultiReader(strings.NewReader("{"), iotest.ErrReader(errors.New("http2: client connection lost")))
	client := fake.RESTClient{
		GroupVersion: schema.GroupVersion{Version: "v1"}, NegotiatedSerializer: scheme.Codecs.WithoutConversion(),
		Resp: &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(body)},
	}
	if err := client.Get().Resource("secrets").Do(t.Context()).Error(); Classify(err) != Unreachable {
		t.Errorf("%v: class %d", err, Classify(err))
	}
}
