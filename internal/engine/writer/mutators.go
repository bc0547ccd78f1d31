package writer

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

	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
)

const admissionPath = "/apis/" + registrationv1.GroupName + "/"

// MutatorsMaxAge is how long one reading of the webhooks and policies is used.
const MutatorsMaxAge = 3 * time.Second

// Mutators tells which resources admission may change. It is safe for concurrent use.
type Mutators struct {
	client *metaclient.Client
	clock  clock.PassiveClock

	mu     sync.Mutex
	latest mutatingRules
}

// mutatingRules are the rules of all mutating webhooks and policies, at one time.
type mutatingRules struct {
	readAt time.Time
	rules  []registrationv1.RuleWithOperations
}

// NewMutators returns a view of the cluster's mutating admission.
func NewMutators(client *metaclient.Client, clock clock.PassiveClock) *Mutators {
	return &Mutators{client: client, clock: clock}
}

// MayMutate reports whether a mutating webhook or admission policy matches updates of a resource, under
// any of its names, as of notBefore. Where they cannot all be read, one may.
func (m *Mutators) MayMutate(ctx context.Context, notBefore time.Time, names ...schema.GroupVersionResource) bool {
	rules, err := m.rulesSince(ctx, notBefore)
	if err != nil {
		return true
	}
	for _, name := range names {
		for _, rule := range rules {
			if matchesUpdates(rule, name.GroupResource()) {
				return true
			}
		}
	}
	return false
}

func (m *Mutators) rulesSince(ctx context.Context, notBefore time.Time) ([]registrationv1.RuleWithOperations, error) {
	m.mu.Lock()
	latest := m.latest
	m.mu.Unlock()
	if !latest.readAt.Before(notBefore) && m.clock.Since(latest.readAt) <= MutatorsMaxAge {
		return latest.rules, nil
	}
	latest, err := m.read(ctx)
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	m.latest = latest
	m.mu.Unlock()
	return latest.rules, nil
}

func (m *Mutators) read(ctx context.Context) (mutatingRules, error) {
	readAt := m.clock.Now()
	webhooks, err := m.webhookRules(ctx)
	if err != nil {
		return mutatingRules{}, err
	}
	policies, err := m.policyRules(ctx)
	if err != nil {
		return mutatingRules{}, err
	}
	return mutatingRules{readAt: readAt, rules: append(webhooks, policies...)}, nil
}

func (m *Mutators) webhookRules(ctx context.Context) (rules []registrationv1.RuleWithOperations, err error) {
	path := admissionPath + "v1/mutatingwebhookconfigurations"
	reply, err := m.client.Do(ctx, metaclient.Request{Path: path, Accept: metaclient.AcceptJSON})
	if err != nil {
		return nil, err
	}
	var list registrationv1.MutatingWebhookConfigurationList
	if err := json.Unmarshal(reply.Body, &list); err != nil {
		return nil, err
	}
	for _, item := range list.Items {
		for _, webhook := range item.Webhooks {
			rules = append(rules, webhook.Rules...)
		}
	}
	return rules, nil
}

// policyRules reads the newest version that the server has. All of them spell their rules alike.
func (m *Mutators) policyRules(ctx context.Context) (rules []registrationv1.RuleWithOperations, err error) {
	for _, version := range []string{"v1", "v1beta1", "v1alpha1"} {
		path := admissionPath + version + "/mutatingadmissionpolicies"
		reply, err := m.client.Do(ctx, metaclient.Request{Path: path, Accept: metaclient.AcceptJSON})
		if apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return nil, err
		}
		var list registrationv1.MutatingAdmissionPolicyList
		if err := json.Unmarshal(reply.Body, &list); err != nil {
			return nil, err
		}
		for _, policy := range list.Items {
			if policy.Spec.MatchConstraints == nil {
				continue
			}
			for _, rule := range policy.Spec.MatchConstraints.ResourceRules {
				rules = append(rules, rule.RuleWithOperations)
			}
		}
		break
	}
	return rules, nil
}

// matchesUpdates errs towards yes: it ignores versions, subresources and selectors.
func matchesUpdates(rule registrationv1.RuleWithOperations, resource schema.GroupResource) bool {
	has := func(patterns []string, name string) bool {
		return slices.ContainsFunc(patterns, func(pattern string) bool {
			pattern, _, _ = strings.Cut(pattern, "/")
			return pattern == "*" || pattern == name
		})
	}
	updates := slices.Contains(rule.Operations, registrationv1.Update) || slices.Contains(rule.Operations, registrationv1.OperationAll)
	return updates && has(rule.APIGroups, resource.Group) && has(rule.Resources, resource.Resource)
}
