package references

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/admission"
	webhookrules "k8s.io/apiserver/pkg/admission/plugin/webhook/predicates/rules"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
)

// Policy is an admission webhook, an admission policy, or the binding of one.
type Policy struct {
	// Kind and Name are the object's. Webhook names one of those in a configuration.
	Kind, Name, Webhook string

	match       admissionv1.MatchResources
	paramKind   *admissionv1.ParamKind
	expressions []string
}

func (p Policy) String() string {
	if p.Webhook != "" {
		return fmt.Sprintf("the webhook %q of the %s %q", p.Webhook, p.Kind, p.Name)
	}
	return fmt.Sprintf("the %s %q", p.Kind, p.Name)
}

type expression struct{ Expression string }

// policyObject has the fields of all six kinds, which are the same in each of their versions.
type policyObject struct {
	Kind     string
	Metadata metav1.ObjectMeta
	Webhooks []struct {
		Name            string
		Rules           []admissionv1.NamedRuleWithOperations
		MatchPolicy     *admissionv1.MatchPolicyType
		MatchConditions []expression
	}
	Spec struct {
		MatchConstraints, MatchResources        *admissionv1.MatchResources
		ParamKind                               *admissionv1.ParamKind
		MatchConditions, Variables, Validations []expression
		Mutations                               []struct{ ApplyConfiguration, JSONPatch expression }
	}
}

// PoliciesIn decodes an object of the group admissionregistration.k8s.io.
func PoliciesIn(content []byte) ([]Policy, error) {
	var object policyObject
	if err := json.Unmarshal(content, &object); err != nil {
		return nil, err
	}
	var policies []Policy
	for _, webhook := range object.Webhooks {
		policies = append(policies, Policy{
			Kind:        object.Kind,
			Name:        object.Metadata.Name,
			Webhook:     webhook.Name,
			match:       admissionv1.MatchResources{ResourceRules: webhook.Rules, MatchPolicy: webhook.MatchPolicy},
			expressions: textsOf(webhook.MatchConditions),
		})
	}
	spec := object.Spec
	if match := cmp.Or(spec.MatchConstraints, spec.MatchResources); match != nil {
		expressions := slices.Concat(spec.MatchConditions, spec.Variables, spec.Validations)
		for _, mutation := range spec.Mutations {
			expressions = append(expressions, mutation.ApplyConfiguration, mutation.JSONPatch)
		}
		policies = append(policies, Policy{
			Kind:        object.Kind,
			Name:        object.Metadata.Name,
			match:       *match,
			paramKind:   spec.ParamKind,
			expressions: textsOf(expressions),
		})
	}
	return policies, nil
}

func textsOf(expressions []expression) (texts []string) {
	for _, e := range expressions {
		texts = append(texts, e.Expression)
	}
	return texts
}

// Concerns reports whether the policy may have a say in an update of a CRD's objects, in whatever version.
func (p Policy) Concerns(crd *crdmodel.Definition) bool {
	return slices.ContainsFunc(requestsFor(p.match.ResourceRules), func(r request) bool {
		return r.operation == admissionv1.Update && len(r.versionsIn(p.match.ResourceRules, crd)) > 0
	})
}

// Break is one way in which a policy depends on versions that a CRD lacks.
type Break struct {
	// Cause completes the policy's name, as in "has rules only for v1". Effect follows "it", as in "would no longer apply".
	Cause, Effect string
}

// Breaks returns what works under one CRD, and not under the next.
func (p Policy) Breaks(live, next *crdmodel.Definition) []Break {
	return p.breaks(next, func(versions []string, byRule bool) bool { return p.finds(live, versions, byRule) })
}

// Dangles returns what is meant for a CRD, and names only versions that it lacks. A rule for every group or
// resource is not meant for this CRD, unless no other of its group has the version either.
func (p Policy) Dangles(crd *crdmodel.Definition, group []*crdmodel.Definition) []Break {
	notMeant := func(rule admissionv1.NamedRuleWithOperations) bool {
		namesIt := slices.ContainsFunc(rule.Resources, func(name string) bool {
			resource, _, _ := strings.Cut(name, "/")
			return resource == crd.Spec.Names.Plural
		})
		worksForAnother := slices.ContainsFunc(group, func(other *crdmodel.Definition) bool { return p.finds(other, rule.APIVersions, true) })
		meant := slices.Contains(rule.APIGroups, crd.Spec.Group) && (namesIt || !worksForAnother)
		return !meant && !p.finds(crd, rule.APIVersions, true)
	}
	p.match.ResourceRules = slices.DeleteFunc(slices.Clone(p.match.ResourceRules), notMeant)
	p.match.ExcludeResourceRules = slices.DeleteFunc(slices.Clone(p.match.ExcludeResourceRules), notMeant)
	return p.breaks(crd, func([]string, bool) bool { return true })
}

// finds reports whether a CRD has one of some versions. Unless its matchPolicy is Exact, a rule also
// matches through a version that is not served: the server converts the request to it.
func (p Policy) finds(crd *crdmodel.Definition, versions []string, byRule bool) bool {
	exact := p.match.MatchPolicy != nil && *p.match.MatchPolicy == admissionv1.Exact
	return slices.ContainsFunc(versions, func(version string) bool {
		return version == wildcard || crd.Serves(version) || byRule && !exact && crd.Has(version)
	})
}

func (p Policy) breaks(next *crdmodel.Definition, workedBefore func(versions []string, byRule bool) bool) []Break {
	var found []Break
	add := func(versions []string, byRule bool, cause, effect string) {
		if len(versions) == 0 || !workedBefore(versions, byRule) || p.finds(next, versions, byRule) {
			return
		}
		broken := Break{Cause: fmt.Sprintf(cause, strings.Join(versions, ", ")), Effect: effect}
		if !slices.Contains(found, broken) {
			found = append(found, broken)
		}
	}
	for _, r := range requestsFor(p.match.ResourceRules) {
		add(r.versionsIn(p.match.ResourceRules, next), true, "has a rule that names only %s", "does not apply")
	}
	for _, r := range requestsFor(p.match.ExcludeResourceRules) {
		add(r.versionsIn(p.match.ExcludeResourceRules, next), true, "has an exclusion that names only %s", "applies to what that excludes")
	}
	if p.paramKind != nil {
		if kind := schema.FromAPIVersionAndKind(p.paramKind.APIVersion, p.paramKind.Kind); kind.GroupKind() == next.Kind() {
			add([]string{kind.Version}, false, "reads its parameters in %s", "fails, as its failurePolicy says")
		}
	}
	for _, text := range p.expressions {
		add(p.versionsInExpression(text, next), false, "has an expression that names only %s", "may decide otherwise")
	}
	return found
}

// versionsInExpression returns those of the apiVersions that an expression quotes, if it may be about this CRD.
func (p Policy) versionsInExpression(text string, crd *crdmodel.Definition) []string {
	if !strings.Contains(text, crd.Spec.Group+"/") {
		return nil
	}
	hasRule := slices.ContainsFunc(requestsFor(p.match.ResourceRules), func(r request) bool {
		return len(r.versionsIn(p.match.ResourceRules, crd)) > 0
	})
	if !hasRule && !strings.Contains(text, crd.Spec.Names.Kind) {
		return nil
	}
	versions := sets.New[string]()
	for _, match := range quotedAPIVersion.FindAllStringSubmatch(text, -1) {
		if match[1] == crd.Spec.Group {
			versions.Insert(match[2])
		}
	}
	return sets.List(versions)
}

var quotedAPIVersion = regexp.MustCompile(`["']([a-z0-9.-]+)/(v\d+(?:(?:alpha|beta)\d+)?)["']`)

const wildcard = "*"

// request is what tells the requests for one resource apart, besides their version.
type request struct {
	operation         admissionv1.OperationType
	subresource, name string
}

// requestsFor returns one request of each kind that the rules can tell apart. An empty name stands for any other.
func requestsFor(rules []admissionv1.NamedRuleWithOperations) []request {
	names := sets.New("")
	for _, rule := range rules {
		names.Insert(rule.ResourceNames...)
	}
	var requests []request
	for _, name := range sets.List(names) {
		requests = append(requests,
			request{operation: admissionv1.Create, name: name},
			request{operation: admissionv1.Update, name: name},
			request{operation: admissionv1.Delete, name: name},
			request{operation: admissionv1.Update, subresource: "status", name: name},
			request{operation: admissionv1.Update, subresource: "scale", name: name})
	}
	return requests
}

// versionsIn returns the versions for which the rules match this request to a CRD's objects.
func (r request) versionsIn(rules []admissionv1.NamedRuleWithOperations, crd *crdmodel.Definition) []string {
	versions := sets.New[string]()
	for _, rule := range rules {
		if len(rule.ResourceNames) > 0 && !slices.Contains(rule.ResourceNames, r.name) {
			continue
		}
		anyVersion := rule.RuleWithOperations
		anyVersion.APIVersions = []string{wildcard}
		if (&webhookrules.Matcher{Rule: anyVersion, Attr: r.attributes(crd)}).Matches() {
			versions.Insert(rule.APIVersions...)
		}
	}
	return sets.List(versions)
}

func (r request) attributes(crd *crdmodel.Definition) admission.Attributes {
	namespace := ""
	if crd.Spec.Scope == apiextensionsv1.NamespaceScoped {
		namespace = metav1.NamespaceDefault
	}
	kind := crd.Kind().WithVersion("")
	return admission.NewAttributesRecord(
		nil, nil, kind, namespace, r.name, crd.Resource(""), r.subresource, admission.Operation(r.operation), nil, false, nil)
}
