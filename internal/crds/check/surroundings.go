package check

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/crds/manifests"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/crds/simulate"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// readSurroundings judges the manifests beside a CRD, the Service of its webhook, and what a deleted one has left in etcd.
func (c checker) readSurroundings(ctx context.Context, f *facts, installer installer) error {
	if len(f.refusals) > 0 {
		return nil
	}
	next := simulate.New(crdmodel.WithSchemas(f.manifest.CustomResourceDefinition), nil)
	var live *simulate.Server
	if f.objects != nil {
		live = &f.objects.live
		next = f.objects.next
	}
	maps.Copy(f.surroundings, judgeManifests(ctx, c.Release.OfKind(next.Kind()), live, next))
	if service := next.WebhookConfig().Service; service != nil {
		f.surroundings.AddOfCRD(judgeService(c.readService(ctx, *f, *service, installer))...)
	}
	if f.live != nil || c.Etcd == nil {
		return nil
	}
	return c.findLeftovers(ctx, next.Definition, f.surroundings)
}

// serviceFacts are about the Service of the release's conversion webhook.
type serviceFacts struct {
	name cache.ObjectName
	// err is that of reading it.
	err error
	// inRelease means that the input has it.
	inRelease bool
	// changes means that an installed CRD is to be pointed at it.
	changes bool
	// helmNamespace is that of the Helm release, if one is known.
	helmNamespace string
}

func (c checker) readService(ctx context.Context, f facts, target apiextensionsv1.ServiceReference, installer installer) serviceFacts {
	service := serviceFacts{name: cache.NewObjectName(target.Namespace, target.Name)}
	_, service.err = apierror.Retried(ctx, func() (*corev1.Service, error) {
		return c.clients.Core.Services(target.Namespace).Get(ctx, target.Name, metav1.GetOptions{})
	})
	service.inRelease = slices.ContainsFunc(c.Release.OfKind(schema.GroupKind{Kind: "Service"}), func(object manifests.Object) bool {
		return object.Name.Name == target.Name && (object.Name.Namespace == "" || object.Name.Namespace == target.Namespace)
	})
	if f.live != nil {
		installed := crdmodel.From(f.live).WebhookConfig().Service
		service.changes = installed == nil || cache.NewObjectName(installed.Namespace, installed.Name) != service.name
	}
	if releases := installer.byChart[f.manifest.Chart]; len(releases) == 1 {
		service.helmNamespace = releases[0].Name.Namespace
	}
	return service
}

func judgeService(service serviceFacts) []plan.Problem {
	const usualSlip = metav1.NamespaceDefault
	renderedElsewhere := service.name.Namespace == usualSlip && service.helmNamespace != "" && service.helmNamespace != usualSlip
	pointsAtNothing := service.changes && !service.inRelease
	problem := plan.Problem{
		Verdict: verdict.Unsafe,
		Kind:    plan.KindWebhookService,
		Message: fmt.Sprintf("the Service %s of its conversion webhook does not exist", service.name),
	}
	switch {
	case service.err == nil:
		return nil
	case !apierrors.IsNotFound(service.err):
		if !renderedElsewhere && !pointsAtNothing {
			return nil
		}
		message := fmt.Sprintf("the Service %s of its conversion webhook was not seen: %s", service.name, apierror.Message(service.err))
		problem = notSeen(message, remedyUnseen)
	case renderedElsewhere:
		problem.Message += ", and the Helm release is in the namespace " + service.helmNamespace
		problem.Remedy = "Give helm template the flag -n " + service.helmNamespace
	case pointsAtNothing:
		problem.Message += ", and is not in the input"
		problem.Remedy = "Correct its namespace and name, start the webhook first, or give the whole release"
	default:
		problem.Verdict = verdict.Fine
		problem.Message += " yet, so nothing can be converted until it runs"
	}
	return []plan.Problem{problem}
}

// findLeftovers looks where a new CRD's objects would be stored. A deletion whose finalizer was removed leaves them there.
func (c checker) findLeftovers(ctx context.Context, next *crdmodel.Definition, problems plan.Problems) error {
	return etcdSource(c.Etcd, next).list(ctx, func(item *unstructured.Unstructured) {
		problems.Add(cache.MetaObjectToName(item).String(), leftover(simulate.VersionOf(item), next))
	})
}

// leftover takes the version in which an object is stored, which is empty if that is encrypted.
func leftover(version string, next *crdmodel.Definition) plan.Problem {
	const cause = "etcd still holds objects of a deleted CRD of this name"
	problem := plan.Problem{
		Verdict: verdict.Blocked,
		Kind:    plan.KindLeftovers,
		Message: fmt.Sprintf("%s, in %s, which the release lacks: every list would fail", cause, version),
		Remedy:  "Apply the CRD that they were stored under again. Then delete those that are not wanted, and run kubectl svm upgrade",
	}
	switch {
	case version == "":
		problem.Verdict = verdict.Unknown
		problem.Message = cause + ". They are encrypted, so their version was not seen"
	case next.Has(version):
		problem.Message = fmt.Sprintf("%s, in %s: they would come back, under a schema that they were not tried against", cause, version)
	}
	return problem
}
