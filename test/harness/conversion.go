package harness

import (
	"errors"
	"net/http"
	"sync/atomic"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// Convert changes an object, which still has its old apiVersion, to fit the new one.
type Convert func(object *unstructured.Unstructured, toAPIVersion string) error

// ConversionWebhook is a running conversion webhook. Down and Up make an outage.
type ConversionWebhook struct {
	*Server

	// Conversion is for a CRD's spec.conversion, or Widgets.Conversion.
	Conversion *apiextensionsv1.CustomResourceConversion
	// Converted counts the objects that it was asked to convert.
	Converted atomic.Int64
	// MaxObjects, if positive, makes it fail any request with more objects.
	MaxObjects atomic.Int64
}

// StartConversionWebhook starts a webhook that calls convert, if not nil, and sets the apiVersion.
func (c *Cluster) StartConversionWebhook(convert Convert) (*ConversionWebhook, error) {
	hook := &ConversionWebhook{}
	server, err := c.Serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answerReview(w, r, func(review *apiextensionsv1.ConversionReview) {
			objects, err := hook.convertAll(review.Request, convert)
			result := metav1.Status{Status: metav1.StatusSuccess}
			if err != nil {
				result = metav1.Status{Status: metav1.StatusFailure, Message: err.Error()}
			}
			review.Response = &apiextensionsv1.ConversionResponse{UID: review.Request.UID, ConvertedObjects: objects, Result: result}
			review.Request = nil
		})
	}))
	if err != nil {
		return nil, err
	}
	hook.Server = server
	hook.Conversion = &apiextensionsv1.CustomResourceConversion{
		Strategy: apiextensionsv1.WebhookConverter,
		Webhook: &apiextensionsv1.WebhookConversion{
			ClientConfig:             &apiextensionsv1.WebhookClientConfig{URL: &server.URL, CABundle: c.CA},
			ConversionReviewVersions: []string{"v1"},
		},
	}
	return hook, nil
}

func (h *ConversionWebhook) convertAll(request *apiextensionsv1.ConversionRequest, convert Convert) ([]runtime.RawExtension, error) {
	count := int64(len(request.Objects))
	h.Converted.Add(count)
	if limit := h.MaxObjects.Load(); limit > 0 && count > limit {
		return nil, errors.New("too many objects in one request")
	}
	var converted []runtime.RawExtension
	for _, raw := range request.Objects {
		object := &unstructured.Unstructured{}
		if err := object.UnmarshalJSON(raw.Raw); err != nil {
			return nil, err
		}
		if convert != nil {
			if err := convert(object, request.DesiredAPIVersion); err != nil {
				return nil, err
			}
		}
		object.SetAPIVersion(request.DesiredAPIVersion)
		converted = append(converted, runtime.RawExtension{Object: object})
	}
	return converted, nil
}
