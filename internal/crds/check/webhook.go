package check

import (
	"bytes"
	"cmp"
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

// errNotConverted leaves out the webhook's own words, which may quote the object.
var errNotConverted = errors.New("it did not return the converted object; its log may say why")

var errUnreachable = errors.New("the conversion webhook could not be called")

// callWebhook returns the conversion of the next CRD's webhook. Once that cannot be reached, it is not tried again.
func callWebhook(cluster *rest.Config, change crdmodel.Comparison) converter {
	target := change.Next.WebhookConfig()
	if change.SameConversion() {
		target = change.Live.WebhookConfig() // It has an injected caBundle.
	}
	reviewVersion := "v1" // The other has the same fields.
	if !slices.Contains(change.Next.Spec.Conversion.Webhook.ConversionReviewVersions, reviewVersion) {
		reviewVersion = "v1beta1"
	}
	config, url, unreachable := webhookAddress(cluster, target)
	var mu sync.Mutex
	connect := sync.OnceValues(func() (*http.Client, error) { return rest.HTTPClientFor(config) })
	return func(ctx context.Context, item *unstructured.Unstructured, version string) (*unstructured.Unstructured, error) {
		review := apiextensionsv1.ConversionReview{
			TypeMeta: metav1.TypeMeta{APIVersion: apiextensionsv1.GroupName + "/" + reviewVersion, Kind: "ConversionReview"},
			Request: &apiextensionsv1.ConversionRequest{
				UID: uuid.NewUUID(), DesiredAPIVersion: change.Next.Spec.Group + "/" + version, Objects: []runtime.RawExtension{{Object: item}},
			},
		}
		client, err := connect()
		var reply []byte
		mu.Lock()
		defer mu.Unlock()
		if unreachable = cmp.Or(unreachable, err); unreachable == nil {
			reply, unreachable = post(ctx, client, url, review)
		}
		if unreachable != nil {
			return nil, fmt.Errorf("%w: %w. Start it at %s", errUnreachable, unreachable, describeWebhook(target))
		}
		converted, err := convertedIn(reply, review.Request)
		if err != nil {
			return nil, fmt.Errorf("the conversion webhook failed to convert %s to %s: %w", versionOf(item), version, err)
		}
		return converted, nil
	}
}

func describeWebhook(target apiextensionsv1.WebhookClientConfig) string {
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
	if len(validation.IsDNS1123Label(service.Namespace))+len(validation.IsDNS1123Label(service.Name)) > 0 {
		return cluster, "", errors.New("its Service has no valid name")
	}
	name := fmt.Sprintf("https:%s:%d", service.Name, ptr.Deref(service.Port, 443))
	return cluster, base.JoinPath("api/v1/namespaces", service.Namespace, "services", name, "proxy", ptr.Deref(service.Path, "")).String(), nil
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
func convertedIn(reply []byte, request *apiextensionsv1.ConversionRequest) (*unstructured.Unstructured, error) {
	var review apiextensionsv1.ConversionReview
	if json.Unmarshal(reply, &review) != nil || review.Response == nil || review.Response.UID != request.UID ||
		review.Response.Result.Status != metav1.StatusSuccess || len(review.Response.ConvertedObjects) != 1 {
		return nil, errNotConverted
	}
	sent, converted := request.Objects[0].Object.(*unstructured.Unstructured), &unstructured.Unstructured{}
	if converted.UnmarshalJSON(review.Response.ConvertedObjects[0].Raw) != nil || converted.GetAPIVersion() != request.DesiredAPIVersion ||
		converted.GetKind() != sent.GetKind() || converted.GetNamespace() != sent.GetNamespace() || converted.GetName() != sent.GetName() || converted.GetUID() != sent.GetUID() {
		return nil, errNotConverted
	}
	return converted, nil
}
