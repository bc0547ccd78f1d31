// Package admission tells whether admission may change an object during a write, and what it changed.
package admission

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/metaclient"
)

const groupPath = "/apis/" + registrationv1.GroupName + "/"

// MayMutate reports whether a mutating webhook matches updates of a resource,
// or any mutating admission policy exists. known is false if that could not be read.
func MayMutate(ctx context.Context, client *metaclient.Client, resource schema.GroupResource) (may, known bool) {
	var list registrationv1.MutatingWebhookConfigurationList
	reply, err := client.Do(ctx, metaclient.Request{Path: groupPath + "v1/mutatingwebhookconfigurations", Accept: metaclient.AcceptJSON})
	if err != nil || json.Unmarshal(reply.Body, &list) != nil {
		return false, false
	}
	for _, configuration := range list.Items {
		for _, webhook := range configuration.Webhooks {
			if slices.ContainsFunc(webhook.Rules, func(rule registrationv1.RuleWithOperations) bool { return matches(rule, resource) }) {
				return true, true
			}
		}
	}
	for _, version := range []string{"v1", "v1beta1", "v1alpha1"} {
		if page, err := client.List(ctx, groupPath+version+"/mutatingadmissionpolicies", 1, ""); !apierrors.IsNotFound(err) {
			return err == nil && len(page.Items) > 0, err == nil
		}
	}
	return false, true
}

// matches errs towards yes: it ignores versions, subresources and selectors.
func matches(rule registrationv1.RuleWithOperations, resource schema.GroupResource) bool {
	has := func(patterns []string, name string) bool {
		return slices.ContainsFunc(patterns, func(pattern string) bool {
			pattern, _, _ = strings.Cut(pattern, "/")
			return pattern == "*" || pattern == name
		})
	}
	updates := slices.Contains(rule.Operations, registrationv1.Update) || slices.Contains(rule.Operations, registrationv1.OperationAll)
	return updates && has(rule.APIGroups, resource.Group) && has(rule.Resources, resource.Resource)
}
