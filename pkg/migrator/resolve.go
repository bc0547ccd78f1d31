package migrator

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
	"github.com/svm-controller/svm-controller/internal/cluster/poll"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
)

const pollInterval = time.Second

// resolver looks up the resource in discovery.
type resolver struct {
	request Request
	catalog *catalog.Catalog
	client  *metaclient.Client
	grace   time.Duration
	clock   clock.Clock
	status  *reporter
}

// resolve finds the resource. A missing one gets the grace period, since discovery lags.
func (r resolver) resolve(ctx context.Context) (target, error) {
	began := r.clock.Now()
	var resolved target
	err := poll.UntilPaced(ctx, r.clock, func() (time.Duration, bool, error) {
		found, missing, err := r.find(ctx)
		if err != nil {
			return 0, false, err
		}
		if awaited := found.crd.AwaitedStorage(r.request.StorageVersion); awaited != "" {
			r.status.set(ReasonWaitingForStorageVersion, awaited)
			began = r.clock.Now()
			return pollInterval, false, nil
		}
		if missing == "" {
			resolved = found
			return 0, true, r.checkMigratable(found.resource)
		}
		left := r.grace - r.clock.Since(began)
		if left <= 0 {
			return 0, false, failf(ReasonResourceNotFound, "%s%s", missing, r.hint(ctx))
		}
		r.status.set(ReasonWaitingForResource, fmt.Sprintf("%s; waiting up to %s for it to appear", missing, r.grace))
		return min(left, pollInterval), false, nil
	})
	return resolved, err
}

// find waits out outages. If the resource is not served, missing says so.
func (r resolver) find(ctx context.Context) (found target, missing string, err error) {
	err = r.status.retry(ctx, "looking up "+r.request.Resource.GroupResource().String(), ReasonResourceNotFound, func() (err error) {
		found, err = r.lookup(ctx)
		_, notFound := errors.AsType[*catalog.NotFoundError](err)
		if notFound || r.groupIsDown(ctx, err) {
			missing = apierror.Message(err)
			return nil
		}
		return err
	})
	return found, missing, err
}

// lookup returns the CRD even if discovery lacks its resource.
func (r resolver) lookup(ctx context.Context) (found target, err error) {
	asked := r.request.Resource
	// Writing through another version could lose or reorder fields in conversion.
	through := catalog.Store(asked.GroupResource()).WithVersion("")
	found.crd, err = crdmodel.Get(ctx, r.client, through.GroupResource())
	if err != nil {
		return target{}, err
	}
	if asked.Version != "" {
		if _, err := r.catalog.Lookup(ctx, asked); err != nil {
			return found, err
		}
	}
	if found.crd != nil && found.crd.Storage().Served {
		through.Version = found.crd.Storage().Name
	}
	found.resource, err = r.catalog.Lookup(ctx, through)
	return found, err
}

// serves reports whether a resource is in discovery in an apiVersion, or may be.
func (r resolver) serves(ctx context.Context, resource, apiVersion string) bool {
	_, err := r.catalog.Lookup(ctx, schema.FromAPIVersionAndKind(apiVersion, "").GroupVersion().WithResource(resource))
	return !errors.As(err, new(*catalog.NotFoundError))
}

// groupIsDown tells an aggregated API that is down from an outage of the API server.
func (r resolver) groupIsDown(ctx context.Context, err error) bool {
	if !apierrors.IsServiceUnavailable(err) || r.request.Resource.Group == "" {
		return false
	}
	_, coreErr := r.catalog.Lookup(ctx, schema.GroupVersionResource{Resource: "namespaces"})
	_, err = r.catalog.Lookup(ctx, r.request.Resource)
	return coreErr == nil && apierrors.IsServiceUnavailable(err)
}

func (r resolver) hint(ctx context.Context) string {
	asked := r.request.Resource.GroupResource()
	switch nearest := r.catalog.Nearest(ctx, asked); nearest {
	case "":
		return ""
	case asked.String():
		return "; it is served in another version, so leave the version out"
	default:
		return fmt.Sprintf("; did you mean %s?", nearest)
	}
}

func (r resolver) checkMigratable(resource catalog.Resource) error {
	missing := resource.MissingVerbs()
	switch {
	case len(missing) > 0:
		return failf(ReasonNotMigratable, "%s cannot be migrated: the API server does not offer %s for it, so it is probably not stored",
			resource, strings.Join(missing, ", "))
	case len(r.request.Namespaces) > 0 && !resource.Namespaced:
		return failf(ReasonInvalidRequest, "%s is cluster-scoped, so namespaces cannot be given", resource)
	case r.request.Subresource != "" && !resource.HasStatus:
		return failf(ReasonInvalidRequest, "%s has no %s subresource", resource, r.request.Subresource)
	default:
		return nil
	}
}
