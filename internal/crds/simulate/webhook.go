package simulate

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
)

const (
	webhookTimeout  = 30 * time.Second
	maxWebhookReply = 8 << 20
)

// ErrNotConverted leaves out the webhook's own words, which may quote the object.
var ErrNotConverted = errors.New("it did not return the converted object; its log may say why")

// ErrUnreachable means that a conversion webhook gave no answer.
var ErrUnreachable = errors.New("the conversion webhook could not be called")

// webhookCaller sends one object at a time to a conversion webhook.
type webhookCaller struct {
	target        apiextensionsv1.WebhookClientConfig
	group         string
	reviewVersion string
	url           string
	connect       func() (*http.Client, error)

	mu sync.Mutex
	// unreachable is the first failure to get an answer.
	unreachable error
}

// CallWebhook returns the conversion of the next CRD's webhook, which is safe for concurrent use.
// Once that cannot be reached, it is not tried again.
func CallWebhook(cluster *rest.Config, change crdmodel.Comparison) Converter {
	target := change.Next.WebhookConfig()
	if change.SameConversion() {
		target = change.Live.WebhookConfig() // It has an injected caBundle.
	}
	reviewVersion := "v1" // The other has the same fields.
	if !slices.Contains(change.Next.Spec.Conversion.Webhook.ConversionReviewVersions, reviewVersion) {
		reviewVersion = "v1beta1"
	}
	config, url, err := webhookAddress(cluster, target)
	caller := &webhookCaller{
		target:        target,
		group:         change.Next.Spec.Group,
		reviewVersion: reviewVersion,
		url:           url,
		connect:       sync.OnceValues(func() (*http.Client, error) { return rest.HTTPClientFor(config) }),
		unreachable:   err,
	}
	return caller.convert
}

func (w *webhookCaller) convert(ctx context.Context, item *unstructured.Unstructured, version string) (*unstructured.Unstructured, error) {
	review := apiextensionsv1.ConversionReview{
		TypeMeta: metav1.TypeMeta{APIVersion: apiextensionsv1.GroupName + "/" + w.reviewVersion, Kind: "ConversionReview"},
		Request: &apiextensionsv1.ConversionRequest{
			UID:               uuid.NewUUID(),
			DesiredAPIVersion: w.group + "/" + version,
			Objects:           []runtime.RawExtension{{Object: item}},
		},
	}
	reply, err := w.send(ctx, review)
	if err != nil {
		return nil, fmt.Errorf("%w: %w. Start it at %s", ErrUnreachable, err, DescribeWebhook(w.target))
	}
	converted, err := convertedIn(reply, review.Request, item)
	if err != nil {
		return nil, fmt.Errorf("the conversion webhook failed to convert %s to %s: %w", VersionOf(item), version, err)
	}
	return converted, nil
}

func (w *webhookCaller) send(ctx context.Context, review apiextensionsv1.ConversionReview) ([]byte, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.unreachable != nil {
		return nil, w.unreachable
	}
	client, err := w.connect()
	if err != nil {
		return nil, err
	}
	reply, err := post(ctx, client, w.url, review)
	w.unreachable = err
	return reply, err
}

// DescribeWebhook says where a webhook is.
func DescribeWebhook(target apiextensionsv1.WebhookClientConfig) string {
	if target.Service != nil {
		return "the Service " + target.Service.Namespace + "/" + target.Service.Name
	}
	return *target.URL
}

// webhookAddress goes through the API server's proxy for a Service. A URL gets none of the user's credentials.
func webhookAddress(cluster *rest.Config, target apiextensionsv1.WebhookClientConfig) (*rest.Config, string, error) {
	if target.Service == nil {
		return &rest.Config{TLSClientConfig: rest.TLSClientConfig{CAData: target.CABundle}}, *target.URL, nil
	}
	base, _, err := rest.DefaultServerUrlFor(cluster)
	if err != nil {
		return cluster, "", err
	}
	service := target.Service
	// A CRD's validation checks only the path. These names must not steer a request that has the user's credentials.
	if len(validation.IsDNS1123Label(service.Namespace)) > 0 || len(validation.IsDNS1123Label(service.Name)) > 0 {
		return cluster, "", errors.New("its Service has no valid name")
	}
	name := fmt.Sprintf("https:%s:%d", service.Name, ptr.Deref(service.Port, 443))
	proxy := base.JoinPath("api/v1/namespaces", service.Namespace, "services", name, "proxy", ptr.Deref(service.Path, ""))
	return cluster, proxy.String(), nil
}

func post(ctx context.Context, client *http.Client, url string, review apiextensionsv1.ConversionReview) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, webhookTimeout)
	defer cancel()
	body, err := json.Marshal(review)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", runtime.ContentTypeJSON)
	direct := *client
	direct.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	response, err := direct.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the answer was %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	return io.ReadAll(io.LimitReader(response.Body, maxWebhookReply))
}

// convertedIn accepts no reply that the API server would refuse.
func convertedIn(
	reply []byte, request *apiextensionsv1.ConversionRequest, sent *unstructured.Unstructured,
) (*unstructured.Unstructured, error) {
	var review apiextensionsv1.ConversionReview
	if json.Unmarshal(reply, &review) != nil || review.Response == nil {
		return nil, ErrNotConverted
	}
	response := review.Response
	succeeded := response.UID == request.UID && response.Result.Status == metav1.StatusSuccess
	if !succeeded || len(response.ConvertedObjects) != 1 {
		return nil, ErrNotConverted
	}
	converted := &unstructured.Unstructured{}
	if converted.UnmarshalJSON(response.ConvertedObjects[0].Raw) != nil {
		return nil, ErrNotConverted
	}
	rightType := converted.GetAPIVersion() == request.DesiredAPIVersion && converted.GetKind() == sent.GetKind()
	sameName := converted.GetNamespace() == sent.GetNamespace() && converted.GetName() == sent.GetName()
	if !rightType || !sameName || converted.GetUID() != sent.GetUID() {
		return nil, ErrNotConverted
	}
	// Of metadata, the server takes only the labels and annotations from a webhook.
	labels, annotations := converted.GetLabels(), converted.GetAnnotations()
	converted.Object["metadata"] = sent.DeepCopy().Object["metadata"]
	if converted.Object["metadata"] == nil {
		delete(converted.Object, "metadata")
	}
	converted.SetLabels(labels)
	converted.SetAnnotations(annotations)
	return converted, nil
}
