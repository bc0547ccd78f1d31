package status

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
	"github.com/svm-controller/svm-controller/internal/cluster/pager"
	crdcheck "github.com/svm-controller/svm-controller/internal/crds/check"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
)

const listsAtOnce = 8

// NotReady is an API server that fails readiness checks.
type NotReady = apiservers.NotReady

// Unlistable is a resource whose objects cannot be listed.
type Unlistable struct {
	Resource, Error string
	// Encrypted means that the objects are encrypted, and that the server has no key at all for them.
	Encrypted bool
}

func notReady(ctx context.Context, scrape *apiservers.Scrape) []NotReady {
	return slices.DeleteFunc(scrape.NotReady(ctx), func(server NotReady) bool { return len(server.Checks) == 0 })
}

// unlistable tries every stored resource but those of the CRDs, which have been listed. It passes over those that are forbidden.
func unlistable(ctx context.Context, clients *cluster.Clients, crds []crdcheck.Diagnosis) ([]Unlistable, error) {
	stores, unreadable, err := clients.Catalog.Stores(ctx)
	for version, cause := range unreadable {
		if crdmodel.IsBuiltIn(version.Group) {
			err = cmp.Or(err, cause)
		}
	}
	found := make([]Unlistable, len(stores))
	var group errgroup.Group
	group.SetLimit(listsAtOnce)
	for i, store := range stores {
		listed := slices.ContainsFunc(crds, func(d crdcheck.Diagnosis) bool { return d.Name == store.String() })
		if listed || store.StorageVersionHash == "" || !slices.Contains(store.Verbs, "list") {
			continue
		}
		group.Go(func() error {
			err := tryList(ctx, clients.Direct, catalog.Path(store.GVR, ""))
			if err == nil || apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
				return nil
			}
			found[i] = Unlistable{
				Resource:  store.String(),
				Error:     apierror.Message(err),
				Encrypted: apierror.IsEncryptedWithoutRule(err),
			}
			return nil
		})
	}
	err = errors.Join(err, group.Wait())
	return slices.DeleteFunc(found, func(u Unlistable) bool { return u == Unlistable{} }), err
}

// tryList asks the watch cache for a label that no object has, which is cheap.
// A cache that has never filled refuses, and the pages from etcd then say why.
func tryList(ctx context.Context, client *metaclient.Client, path string) error {
	if strings.HasSuffix(path, "/events") { // They have no cache, and can be very many.
		_, err := client.List(ctx, path, pager.DefaultLimit, "")
		return err
	}
	_, err := client.Do(ctx, metaclient.Request{
		Path:   path,
		Accept: metaclient.AcceptProtobuf,
		Query:  url.Values{"resourceVersion": {"0"}, "labelSelector": {"svm.dev/matches=nothing"}},
	})
	if !apierrors.IsTooManyRequests(err) {
		return err
	}
	pages := pager.Pager[*metaclient.Page]{
		List:    client.Lister(path),
		Recover: func(_ *metav1.ListOptions, err error) error { return err }, // The failure is what is being looked for.
	}
	return pages.Each(ctx, func(*metaclient.Page) {})
}
