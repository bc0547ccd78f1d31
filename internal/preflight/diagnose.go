package preflight

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/svm-controller/svm-controller/internal/apierror"
	"github.com/svm-controller/svm-controller/internal/crd"
	"github.com/svm-controller/svm-controller/internal/references"
	"github.com/svm-controller/svm-controller/internal/storage"
	"github.com/svm-controller/svm-controller/internal/writer"
)

// Diagnosis is what an earlier change of one CRD may have left broken.
type Diagnosis struct {
	Stored
	// InEtcd has the versions in which objects are stored. It is nil unless etcd showed every one.
	InEtcd sets.Set[string]
	// WebhookGone means that the API server gets no connection to the conversion webhook.
	WebhookGone bool
	References  references.To
}

// A webhook that answers with an error, or with the wrong certificate, is still there.
var noConnection = regexp.MustCompile(`conversion webhook for .* failed: .*(connection refused|no such host|service "[^"]*" not found|no endpoints available|no route to host|i/o timeout|Client\.Timeout|deadline exceeded|EOF|connection reset)`)

// Diagnose looks at the named CRDs, or at all. It also returns what the scan for references missed. etcd may be nil.
func (c *Cluster) Diagnose(ctx context.Context, names []string, etcd *storage.Etcd) (_ []Diagnosis, unseen []string, _ error) {
	all, err := c.Status(ctx, names...)
	if err != nil {
		return nil, nil, err
	}
	var definitions []*crd.Definition
	for _, s := range all {
		if s.definition.ReadVersion() != "" {
			definitions = append(definitions, &s.definition)
		}
	}
	found, err := c.references.Scan(ctx, definitions)
	if err != nil {
		return nil, nil, err
	}
	diagnoses, err := concurrently(ctx, all, func(s Stored) (d Diagnosis, err error) {
		d = Diagnosis{Stored: s, References: found.ByCRD[s.Name], WebhookGone: c.webhookGone(ctx, s)}
		if etcd != nil {
			d.InEtcd, err = versionsInEtcd(ctx, etcd, s)
		}
		return d, err
	})
	unreadable := slices.DeleteFunc(found.Unreadable, func(name string) bool { return slices.ContainsFunc(all, func(s Stored) bool { return s.Name == name }) })
	return diagnoses, slices.Concat(found.Forbidden, unreadable), err
}

func (c *Cluster) webhookGone(ctx context.Context, s Stored) bool {
	return s.definition.ConvertsByWebhook() && (noConnection.MatchString(s.Error) || c.reachWebhook(ctx, &s.definition) != nil)
}

// reachWebhook returns an error if the API server gets no connection to a CRD's webhook. It gets
// one object in each version, since a list can come from a cache that was filled earlier.
func (c *Cluster) reachWebhook(ctx context.Context, d *crd.Definition) error {
	if !d.ConvertsByWebhook() || d.ReadVersion() == "" {
		return nil
	}
	first, err := c.metadata.Resource(d.Resource(d.ReadVersion())).List(ctx, metav1.ListOptions{Limit: 1})
	for _, version := range d.ServedVersions() {
		if err == nil && len(first.Items) > 0 {
			_, err = c.metadata.Resource(d.Resource(version)).Namespace(first.Items[0].Namespace).Get(ctx, first.Items[0].Name, metav1.GetOptions{})
		}
	}
	if err == nil || !noConnection.MatchString(err.Error()) {
		return nil
	}
	return fmt.Errorf("%s. Start it at %s", apierror.Message(err), describeWebhook(d.WebhookConfig()))
}

// WebhookService reports whether the CRD's webhook is a Service that still exists, or may.
func (c *Cluster) WebhookService(ctx context.Context, live *CRD) bool {
	service := crd.From(live).WebhookConfig().Service
	if service == nil {
		return false
	}
	_, err := c.metadata.Resource(corev1.SchemeGroupVersion.WithResource("services")).Namespace(service.Namespace).Get(ctx, service.Name, metav1.GetOptions{})
	return !apierrors.IsNotFound(err)
}

func versionsInEtcd(ctx context.Context, etcd *storage.Etcd, s Stored) (sets.Set[string], error) {
	versions, objects := sets.New[string](), 0
	err := etcdSource(etcd, storage.Directories(s.Resource().GroupResource())[0]).list(ctx, func(item *unstructured.Unstructured) {
		objects++
		versions.Insert(versionOf(item))
	})
	switch {
	case err != nil:
		return nil, err
	case objects == 0 && (s.Objects > 0 || s.LostVersion != ""):
		return nil, errors.New("etcd has no object of " + s.Name + ": check that --etcd-servers and --etcd-prefix are this cluster's")
	case versions.Has(""): // Some are encrypted.
		return nil, nil
	}
	return versions, nil
}

// Fault is something that repair mends. A Suspected one may not be there.
type Fault struct {
	Reason, Message string
	Suspected       bool
}

// Reasons of a Fault, besides some of a Finding's.
const (
	ReasonLostVersion      = "LostVersion"
	ReasonWebhookGone      = "WebhookGone"
	ReasonUnfinishedRepair = "UnfinishedRepair"
)

// lostVersions are stored, and not in the CRD.
func (d Diagnosis) lostVersions() []string {
	return slices.DeleteFunc(sets.List(d.InEtcd.Clone().Insert(d.LostVersion).Delete("")), d.definition.Has)
}

// storedVersionsFault goes by etcd, or else by who wrote the list.
func (d Diagnosis) storedVersionsFault() []Fault {
	unlisted := slices.DeleteFunc(sets.List(d.InEtcd), func(name string) bool {
		return !d.definition.Has(name) || slices.Contains(d.definition.Status.StoredVersions, name)
	})
	switch {
	case len(unlisted) > 0:
		return []Fault{{ReasonStoredVersionsInDoubt, "objects are stored in " + list(unlisted) + ", which status.storedVersions does not list", false}}
	case d.BuiltInMigrationFailed:
		return []Fault{{ReasonStoredVersionsInDoubt, "Kubernetes' own migrator failed, so objects may be stored in any version, whatever status.storedVersions says", false}}
	case d.InEtcd == nil && d.TrimmedBy != "" && (d.Objects > 0 || d.Error != ""):
		return []Fault{{ReasonStoredVersionsInDoubt, `status.storedVersions was trimmed by "` + d.TrimmedBy + `", with no sign of a migration, so it may be wrong`, true}}
	}
	return nil
}

// goneManagers name a version that the CRD lacks.
func (d Diagnosis) goneManagers() (names []string) {
	for _, manager := range d.OldManagers {
		if manager.Removed {
			names = append(names, manager.Manager+" ("+manager.Version+")")
		}
	}
	return names
}

// Faults is a pure function.
func (d Diagnosis) Faults() (faults []Fault) {
	add := func(present bool, reason string, words ...string) {
		if present {
			faults = append(faults, Fault{Reason: reason, Message: strings.Join(words, "")})
		}
	}
	children := slices.DeleteFunc(slices.Clone(d.References.Children), func(c references.Child) bool { return c.Version == "" })
	records := withObjects(d.References.Records)
	_, unfinished := d.definition.Metadata.Annotations[repairAnnotation]
	add(unfinished || d.definition.SpecOwnedBy(writer.FieldManager) || len(children) < len(d.References.Children), ReasonUnfinishedRepair, "an upgrade or a repair was interrupted")
	add(len(d.lostVersions()) > 0, ReasonLostVersion, "objects are stored in ", list(d.lostVersions()), ", which the CRD no longer has, so they cannot be read")
	add(d.WebhookGone, ReasonWebhookGone, "the conversion webhook cannot be reached, so lists fail. Start it, unless it is gone for good")
	faults = append(faults, d.storedVersionsFault()...)
	add(len(d.goneManagers()) > 0, ReasonManagedFields, "managedFields name a version that is gone, so server-side applies fail: ", list(d.goneManagers()))
	add(len(children) > 0, ReasonOwnerReferences, "the ownerReferences of ", counted(len(children), "object"), " name a version that is not served, so they are never garbage-collected")
	add(len(records) > 0, ReasonHelmRecords, "Helm's records name ", list(versionsOf(records)), ", which is not served, so these releases cannot be upgraded: ", list(releasesOf(records)))
	return faults
}
