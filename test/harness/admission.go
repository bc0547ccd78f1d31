package harness

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Admission describes an admission webhook that fails closed. Set one of Validate and Mutate.
type Admission struct {
	// Resource may have a subresource, as in "widgets/status".
	Resource schema.GroupResource
	// Namespace, if set, limits the webhook to one namespace.
	Namespace string
	// Operations defaults to UPDATE.
	Operations []registrationv1.OperationType
	// Validate denies a request by returning an error.
	Validate func(*admissionv1.AdmissionRequest) error
	// Mutate returns a JSON patch, or "" to change nothing.
	Mutate func(*admissionv1.AdmissionRequest) string
}

// AdmissionWebhook is a running, registered admission webhook. Down and Up make an outage.
type AdmissionWebhook struct {
	*Server

	cluster   *Cluster
	admission Admission
	name      string
}

// StartAdmissionWebhook registers a webhook and waits until every running server calls it.
func (c *Cluster) StartAdmissionWebhook(ctx context.Context, admission Admission) (*AdmissionWebhook, error) {
	hook := &AdmissionWebhook{cluster: c, admission: admission, name: UniqueName("hook")}
	var err error
	hook.Server, err = c.Serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { answerReview(w, r, hook.admit) }))
	if err != nil {
		return nil, err
	}
	if err := hook.register(ctx); err != nil {
		return nil, err
	}
	return hook, hook.waitCalled(ctx, true)
}

func (h *AdmissionWebhook) admit(review *admissionv1.AdmissionReview) {
	request, response := review.Request, &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
	review.Request, review.Response = nil, response
	switch {
	case request.Name == h.name:
		response.Allowed = false
	case h.admission.Mutate != nil:
		if patch := h.admission.Mutate(request); patch != "" {
			response.Patch, response.PatchType = []byte(patch), new(admissionv1.PatchTypeJSONPatch)
		}
	default:
		if err := h.admission.Validate(request); err != nil {
			response.Allowed, response.Result = false, &metav1.Status{Code: http.StatusForbidden, Message: err.Error()}
		}
	}
}

func (h *AdmissionWebhook) register(ctx context.Context) error {
	operations := h.admission.Operations
	if operations == nil {
		operations = []registrationv1.OperationType{registrationv1.Update}
	}
	main := h.webhook("main", h.admission.Resource, operations...)
	if h.admission.Namespace != "" {
		main.NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: h.admission.Namespace}}
	}
	// A server loads a configuration whole, so its second webhook shows when the first is in force.
	probe := h.webhook("probe", corev1.Resource("configmaps"), registrationv1.Create)
	probe.ObjectSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"probe": h.name}}

	client, meta := h.cluster.Kube.AdmissionregistrationV1(), metav1.ObjectMeta{Name: h.name}
	if h.admission.Mutate == nil {
		_, err := client.ValidatingWebhookConfigurations().Create(ctx, &registrationv1.ValidatingWebhookConfiguration{
			ObjectMeta: meta, Webhooks: []registrationv1.ValidatingWebhook{main, probe},
		}, metav1.CreateOptions{})
		return err
	}
	_, err := client.MutatingWebhookConfigurations().Create(ctx, &registrationv1.MutatingWebhookConfiguration{
		ObjectMeta: meta, Webhooks: []registrationv1.MutatingWebhook{mutating(main), mutating(probe)},
	}, metav1.CreateOptions{})
	return err
}

func (h *AdmissionWebhook) webhook(role string, resource schema.GroupResource, operations ...registrationv1.OperationType) registrationv1.ValidatingWebhook {
	return registrationv1.ValidatingWebhook{
		Name:         role + "." + h.name + ".example.com",
		ClientConfig: registrationv1.WebhookClientConfig{URL: &h.URL, CABundle: h.cluster.CA},
		Rules: []registrationv1.RuleWithOperations{{
			Operations: operations,
			Rule:       registrationv1.Rule{APIGroups: []string{resource.Group}, APIVersions: []string{"*"}, Resources: []string{resource.Resource}},
		}},
		SideEffects:             new(registrationv1.SideEffectClassNone),
		TimeoutSeconds:          new(int32(30)),
		AdmissionReviewVersions: []string{"v1"},
	}
}

func mutating(w registrationv1.ValidatingWebhook) registrationv1.MutatingWebhook {
	return registrationv1.MutatingWebhook{
		Name: w.Name, ClientConfig: w.ClientConfig, Rules: w.Rules,
		NamespaceSelector: w.NamespaceSelector, ObjectSelector: w.ObjectSelector,
		SideEffects: w.SideEffects, TimeoutSeconds: w.TimeoutSeconds, AdmissionReviewVersions: w.AdmissionReviewVersions,
	}
}

// Remove unregisters the webhook and waits until no running server calls it.
func (h *AdmissionWebhook) Remove(ctx context.Context) error {
	client := h.cluster.Kube.AdmissionregistrationV1()
	remove := client.ValidatingWebhookConfigurations().Delete
	if h.admission.Mutate != nil {
		remove = client.MutatingWebhookConfigurations().Delete
	}
	if err := remove(ctx, h.name, metav1.DeleteOptions{}); err != nil {
		return err
	}
	return h.waitCalled(ctx, false)
}

func (h *AdmissionWebhook) waitCalled(ctx context.Context, want bool) error {
	probe := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: h.name, Labels: map[string]string{"probe": h.name}}}
	return h.cluster.pollServers(ctx, func(ctx context.Context, server *APIServer) error {
		_, err := server.Kube.CoreV1().ConfigMaps(metav1.NamespaceDefault).Create(ctx, probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		switch {
		case err == nil && want:
			return fmt.Errorf("webhook %s is not called yet", h.name)
		case err != nil && want && strings.Contains(err.Error(), h.name+".example.com"):
			return nil
		}
		return err
	})
}
