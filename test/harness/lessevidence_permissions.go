package harness

import (
	"context"
	"errors"
	"net/http"
	"path"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// permission is what RBAC asks of one request: a verb on a resource, or else on a path.
type permission struct {
	verb, group, resource, path string
}

func (p permission) String() string {
	if p.path != "" {
		return p.verb + " " + p.path
	}
	return p.verb + " " + p.group + "/" + p.resource
}

func permissionFor(r *http.Request) permission {
	parser := request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}
	info, err := parser.NewRequestInfo(r)
	if err != nil || !info.IsResourceRequest {
		return permission{verb: strings.ToLower(r.Method), path: r.URL.Path}
	}
	return permission{verb: info.Verb, group: info.APIGroup, resource: path.Join(info.Resource, info.Subresource)}
}

// everyoneHas is true of what the default roles grant to every authenticated user.
func (p permission) everyoneHas() bool {
	public := []string{"/api", "/openapi", "/version", "/readyz", "/livez", "/healthz"}
	return strings.HasPrefix(p.resource, "selfsubject") ||
		slices.ContainsFunc(public, func(prefix string) bool { return strings.HasPrefix(p.path, prefix) })
}

// configWithout returns a new user who may do everything but one thing. used has the paths to grant.
func (c *Cluster) configWithout(ctx context.Context, missing permission, used []permission) (*rest.Config, error) {
	rules, err := c.rulesWithout(missing, used)
	if err != nil {
		return nil, err
	}
	name := UniqueName("less-evidence")
	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name}, Rules: rules}
	if _, err := c.Kube.RbacV1().ClusterRoles().Create(ctx, role, metav1.CreateOptions{}); err != nil {
		return nil, err
	}
	binding := &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: name}},
	}
	if _, err := c.Kube.RbacV1().ClusterRoleBindings().Create(ctx, binding, metav1.CreateOptions{}); err != nil {
		return nil, err
	}
	config := c.UserConfig(name)
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	review := &authorizationv1.SelfSubjectAccessReview{}
	review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{Verb: "bind", Resource: "anything"}
	return config, Poll(ctx, Timeout, func(ctx context.Context) error {
		answer, err := client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
		if err == nil && !answer.Status.Allowed {
			return errors.New("the role is not in effect yet")
		}
		return err
	})
}

// rulesWithout spells everything else out, since RBAC cannot deny.
func (c *Cluster) rulesWithout(missing permission, used []permission) ([]rbacv1.PolicyRule, error) {
	all := []string{"*"}
	if missing.path != "" {
		rules := []rbacv1.PolicyRule{{Verbs: all, APIGroups: all, Resources: all}}
		for _, p := range used {
			if p.path != "" && p != missing {
				rules = append(rules, rbacv1.PolicyRule{Verbs: []string{p.verb}, NonResourceURLs: []string{p.path}})
			}
		}
		return rules, nil
	}
	verbs := sets.New("get", "list", "watch", "create", "update", "patch", "delete", "deletecollection", "bind", "escalate")
	rules := []rbacv1.PolicyRule{
		{Verbs: all, NonResourceURLs: all},
		{Verbs: sets.List(verbs.Delete(missing.verb)), APIGroups: all, Resources: all},
	}
	_, lists, err := c.Kube.Discovery().ServerGroupsAndResources()
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
		return nil, err
	}
	for _, list := range lists {
		version, err := schema.ParseGroupVersion(list.GroupVersion)
		if err != nil {
			return nil, err
		}
		rule := rbacv1.PolicyRule{Verbs: []string{missing.verb}, APIGroups: []string{version.Group}}
		for _, resource := range list.APIResources {
			if version.Group != missing.group || resource.Name != missing.resource {
				rule.Resources = append(rule.Resources, resource.Name)
			}
		}
		if len(rule.Resources) > 0 {
			rules = append(rules, rule)
		}
	}
	return rules, nil
}
