// Package admission tells whether admission may change an object during a write, and what it changed.
package admission

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/metaclient"
)

const groupPath = "/apis/" + registrationv1.GroupName + "/"

// maxAge bounds how long one reading of the configuration serves migrations that were asked for before it.
const maxAge = 10 * time.Second

// Mutators tells which resources admission may change. It is safe for concurrent use.
type Mutators struct {
	client *metaclient.Client
	clock  clock.PassiveClock

	mu     sync.Mutex
	latest configuration
}

type configuration struct {
	readAt      time.Time
	rules       []registrationv1.RuleWithOperations
	hasPolicies bool
	complete    bool
}

// NewMutators returns a view of the cluster's mutating admission.
func NewMutators(client *metaclient.Client, clock clock.PassiveClock) *Mutators {
	return &Mutators{client: client, clock: clock}
}

// MayMutate reports whether a mutating webhook matches updates of a resource, or any
// mutating admission policy exists, as of notBefore. What cannot be read is left out.
func (m *Mutators) MayMutate(ctx context.Context, resource schema.GroupResource, notBefore time.Time) bool {
	m.mu.Lock()
	c := m.latest
	m.mu.Unlock()
	if !c.complete || c.readAt.Before(notBefore) || m.clock.Since(c.readAt) > maxAge {
		c = m.read(ctx)
		m.mu.Lock()
		m.latest = c
		m.mu.Unlock()
	}
	matched := slices.ContainsFunc(c.rules, func(rule registrationv1.RuleWithOperations) bool { return matches(rule, resource) })
	return matched || c.hasPolicies
}

func (m *Mutators) read(ctx context.Context) configuration {
	c := configuration{readAt: m.clock.Now()}
	var list registrationv1.MutatingWebhookConfigurationList
	reply, err := m.client.Do(ctx, metaclient.Request{Path: groupPath + "v1/mutatingwebhookconfigurations", Accept: metaclient.AcceptJSON})
	if err != nil || json.Unmarshal(reply.Body, &list) != nil {
		return c
	}
	for _, item := range list.Items {
		for _, webhook := range item.Webhooks {
			c.rules = append(c.rules, webhook.Rules...)
		}
	}
	c.complete = true
	for _, version := range []string{"v1", "v1beta1", "v1alpha1"} {
		if page, err := m.client.List(ctx, groupPath+version+"/mutatingadmissionpolicies", 1, ""); !apierrors.IsNotFound(err) {
			c.hasPolicies, c.complete = err == nil && len(page.Items) > 0, err == nil
			break
		}
	}
	return c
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
