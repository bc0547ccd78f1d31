package check

import (
	"context"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/crds/references"
	"github.com/svm-controller/svm-controller/internal/crds/simulate"
	"github.com/svm-controller/svm-controller/internal/etcd"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// Diagnosis is what an earlier change of one CRD may have left broken.
type Diagnosis struct {
	Stored
	// InEtcd has the versions in which objects are stored. It is nil unless etcd showed every one.
	InEtcd sets.Set[string]
	// WebhookGone means that the API server gets no connection to the conversion webhook.
	WebhookGone bool
	// WebhookError says why it could not be seen whether the webhook works.
	WebhookError string
	References   references.To
	// dangling has the admission configuration that names a version which the CRD lacks.
	dangling plan.Problems
}

// Diagnose looks at the named CRDs, or at all. It also returns what the scan for references missed. reader may be nil.
func (c *Cluster) Diagnose(ctx context.Context, names []string, reader etcd.Reader) (_ []Diagnosis, unseen []string, _ error) {
	diagnoses, found, err := c.diagnose(ctx, names, reader, nil)
	return diagnoses, slices.Concat(found.Forbidden, found.Unreadable), err
}

// DiagnoseForRepair also finds out whether the lists are whole. It returns what keeps a repair from being called complete.
func (c *Cluster) DiagnoseForRepair(
	ctx context.Context, names []string, reader etcd.Reader,
) (_ []Diagnosis, missed []verdict.Finding, _ error) {
	diagnoses, found, err := c.diagnose(ctx, names, reader, newServers(ctx, c.clients).vouch)
	for _, problem := range notScanned(found) {
		problem.Unmendable = problem.Kind == plan.KindNotSeen // repair has no flag for it.
		missed = append(missed, problem.Finding())
	}
	return diagnoses, missed, err
}

func (c *Cluster) diagnose(
	ctx context.Context, names []string, reader etcd.Reader, vouch references.Vouch,
) ([]Diagnosis, references.Found, error) {
	all, err := c.Status(ctx, names...)
	if err != nil {
		return nil, references.Found{}, err
	}
	var served []*crdmodel.Definition
	for _, stored := range all {
		if stored.definition.ReadVersion() != "" {
			served = append(served, &stored.definition)
		}
	}
	found, err := c.references.NewScan(served, vouch).Finish(ctx)
	if err != nil {
		return nil, found, err
	}
	diagnoses, err := concurrently(ctx, all, func(stored Stored) (Diagnosis, error) {
		diagnosis, err := c.diagnoseOne(ctx, stored, found.ByCRD[stored.Name], reader)
		diagnosis.dangling = danglingPolicies(found.Policies, &stored.definition, served)
		return diagnosis, err
	})
	// A CRD whose list has failed is not named again as unscanned: its diagnosis says why.
	found.Unreadable = slices.DeleteFunc(found.Unreadable, func(name string) bool {
		return slices.ContainsFunc(all, func(stored Stored) bool { return stored.Name == name && stored.Error != "" })
	})
	return diagnoses, found, err
}

func (c *Cluster) diagnoseOne(ctx context.Context, stored Stored, outdated references.To, reader etcd.Reader) (Diagnosis, error) {
	diagnosis := Diagnosis{Stored: stored, References: outdated, WebhookGone: stored.noWebhook}
	if stored.Error == "" {
		err := c.reachWebhook(ctx, &stored.definition)
		diagnosis.WebhookGone = isWebhookGone(err)
		diagnosis.untrusted = isWebhookUntrusted(err)
		if err != nil && !diagnosis.WebhookGone {
			diagnosis.WebhookError = apierror.Message(err)
		}
	}
	if reader == nil {
		return diagnosis, nil
	}
	var err error
	diagnosis.InEtcd, err = versionsInEtcd(ctx, reader, stored)
	return diagnosis, err
}

// reachWebhook gets one object in each version, since a list can come from a cache that was filled earlier.
func (c *Cluster) reachWebhook(ctx context.Context, crd *crdmodel.Definition) error {
	if !crd.ConvertsByWebhook() || crd.ReadVersion() == "" {
		return nil
	}
	err := apierror.Retry(ctx, func() error {
		first, err := c.clients.Metadata.Resource(crd.Resource(crd.ReadVersion())).List(ctx, metav1.ListOptions{Limit: 1})
		if err != nil || len(first.Items) == 0 {
			return err
		}
		object := first.Items[0]
		for _, version := range crd.ServedVersions() {
			client := c.clients.Metadata.Resource(crd.Resource(version)).Namespace(object.Namespace)
			_, err := client.Get(ctx, object.Name, metav1.GetOptions{})
			if err != nil && !apierror.IsGone(err, crd.Spec.Names.Plural, object.Name) {
				return err
			}
		}
		return nil
	})
	if isWebhookGone(err) {
		return webhookGoneError{message: apierror.Message(err), address: simulate.DescribeWebhook(crd.WebhookConfig())}
	}
	return err
}

func versionsInEtcd(ctx context.Context, reader etcd.Reader, stored Stored) (sets.Set[string], error) {
	versions := sets.New[string]()
	err := etcdSource(reader, &stored.definition).list(ctx, func(item *unstructured.Unstructured) {
		versions.Insert(simulate.VersionOf(item))
	})
	apiHasObjects := stored.Objects > 0 || stored.LostVersion != "" || stored.noWebhook
	switch {
	case err != nil:
		return nil, err
	case len(versions) == 0 && apiHasObjects && !stored.BeingDeleted: // A deletion may have just run.
		return nil, notInEtcd(stored.Name)
	case versions.Has(""): // Some are encrypted.
		return nil, nil
	}
	return versions, nil
}

func notInEtcd(resource string) error {
	return errors.New("etcd has no object of " + resource + ": check that --etcd-servers and --etcd-prefix are this cluster's")
}
