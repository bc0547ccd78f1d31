package migrate

import (
	"context"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/cluster"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

const concurrentReviews = 8

type permission authorizationv1.ResourceAttributes

func (p permission) String() string {
	text := p.Verb + " " + schema.GroupResource{Group: p.Group, Resource: p.Resource}.String()
	if p.Subresource != "" {
		text += "/" + p.Subresource
	}
	if p.Namespace != "" {
		text += " in namespace " + p.Namespace
	}
	return text
}

// neededPermissions returns what a migration cannot succeed without.
func neededPermissions(m *Migration) []permission {
	target := m.Spec.Resource
	namespaces := m.Spec.Namespaces
	if len(namespaces) == 0 {
		namespaces = []string{metav1.NamespaceAll}
	}
	var needed []permission
	for _, namespace := range namespaces {
		for _, verb := range []string{"get", "list", "patch"} {
			p := permission{Verb: verb, Group: target.Group, Resource: target.Resource, Namespace: namespace}
			if verb == "patch" {
				p.Subresource = m.Spec.Subresource
			}
			needed = append(needed, p)
		}
	}
	if m.custom {
		definition := permission{Verb: "get", Group: apiextensionsv1.GroupName, Resource: "customresourcedefinitions", Name: m.Resource}
		needed = append(needed, definition)
		willTrim := m.untrimmed && !m.Spec.DryRun && len(m.Spec.Namespaces) == 0
		if willTrim {
			definition.Verb = "patch"
			definition.Subresource = "status"
			needed = append(needed, definition)
		}
	}
	return needed
}

// failWithoutPermissions fails each pending migration that the user is not allowed to carry out, naming all that is missing.
func failWithoutPermissions(ctx context.Context, clients *cluster.Clients, migrations Migrations) error {
	reviews := clients.Authorization.SelfSubjectAccessReviews()
	// If a review fails, the migration goes ahead, and reports any refusal itself.
	allowed := func(p permission) bool {
		review := &authorizationv1.SelfSubjectAccessReview{}
		review.Spec.ResourceAttributes = new(authorizationv1.ResourceAttributes(p))
		// A review stores nothing. A dry run keeps it from looking like a write in the audit log.
		answer, err := reviews.Create(ctx, review, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err != nil || answer.Status.Allowed
	}
	var group errgroup.Group
	group.SetLimit(concurrentReviews)
	for i := range migrations {
		m := &migrations[i]
		if m.Phase.Finished() {
			continue
		}
		group.Go(func() error {
			var missing []string
			for _, p := range slices.DeleteFunc(neededPermissions(m), allowed) {
				missing = append(missing, p.String())
			}
			if len(missing) > 0 {
				m.fail(svmv1.ReasonForbidden, "nothing was written, because you may not "+strings.Join(missing, ", "))
			}
			return ctx.Err()
		})
	}
	return group.Wait()
}
