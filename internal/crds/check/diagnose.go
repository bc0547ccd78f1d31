package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/references"
	"github.com/svm-controller/svm-controller/internal/engine/writer"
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
}

// A webhook that answers with an error, or with the wrong certificate, is still there.
var noConnection = regexp.MustCompile(`conversion webhook for .* failed: .*(connection refused|no such host|service "[^"]*" not found|no endpoints available|no route to host|i/o timeout|Client\.Timeout|deadline exceeded|EOF|connection reset)`)

func isWebhookGone(err error) bool { return err != nil && noConnection.MatchString(err.Error()) }

// Diagnose looks at the named CRDs, or at all. It also returns what the scan for references missed. etcd may be nil.
func (c *Cluster) Diagnose(ctx context.Context, names []string, reader etcd.Reader) (_ []Diagnosis, unseen []string, _ error) {
	diagnoses, found, err := c.diagnose(ctx, names, reader, nil)
	return diagnoses, slices.Concat(found.Forbidden, found.Unreadable), err
}

// DiagnoseForRepair also finds out whether the lists are whole. It returns what keeps a repair from being called complete.
func (c *Cluster) DiagnoseForRepair(ctx context.Context, names []string, reader etcd.Reader, clock clock.Clock) (_ []Diagnosis, missed []verdict.Finding, _ error) {
	servers := c.openServers(ctx, clock)
	defer servers.close()
	diagnoses, found, err := c.diagnose(ctx, names, reader, servers.vouch)
	for _, p := range notScanned(found) {
		p.unmendable = p.reason == ReasonNotSeen // repair has no flag for it.
		missed = append(missed, p.finding(affected{}))
	}
	return diagnoses, missed, err
}

func (c *Cluster) diagnose(ctx context.Context, names []string, reader etcd.Reader, vouch references.Vouch) (_ []Diagnosis, found references.Found, _ error) {
	all, err := c.Status(ctx, names...)
	if err != nil {
		return nil, found, err
	}
	var definitions []*crdmodel.Definition
	for _, s := range all {
		if s.definition.ReadVersion() != "" {
			definitions = append(definitions, &s.definition)
		}
	}
	found, err = c.references.Scan(ctx, definitions, vouch)
	if err != nil {
		return nil, found, err
	}
	diagnoses, err := concurrently(ctx, all, func(s Stored) (d Diagnosis, err error) {
		d = Diagnosis{Stored: s, References: found.ByCRD[s.Name], WebhookGone: s.noWebhook}
		if s.Error == "" {
			err := c.reachWebhook(ctx, &s.definition)
			d.WebhookGone = isWebhookGone(err)
			if err != nil && !d.WebhookGone {
				d.WebhookError = apierror.Message(err)
			}
		}
		if reader != nil {
			d.InEtcd, err = versionsInEtcd(ctx, reader, s)
		}
		return d, err
	})
	// Their diagnoses say why they cannot be listed.
	found.Unreadable = slices.DeleteFunc(found.Unreadable, func(name string) bool {
		return slices.ContainsFunc(all, func(s Stored) bool { return s.Name == name && s.Error != "" })
	})
	return diagnoses, found, err
}

// reachWebhook gets one object in each version, since a list can come from a cache that was filled earlier.
func (c *Cluster) reachWebhook(ctx context.Context, d *crdmodel.Definition) error {
	if !d.ConvertsByWebhook() || d.ReadVersion() == "" {
		return nil
	}
	err := apierror.Retry(ctx, func() error {
		first, err := c.metadata.Resource(d.Resource(d.ReadVersion())).List(ctx, metav1.ListOptions{Limit: 1})
		if err != nil || len(first.Items) == 0 {
			return err
		}
		object := first.Items[0]
		for _, version := range d.ServedVersions() {
			_, err := c.metadata.Resource(d.Resource(version)).Namespace(object.Namespace).Get(ctx, object.Name, metav1.GetOptions{})
			if err != nil && !apierror.IsGone(err, d.Spec.Names.Plural, object.Name) {
				return err
			}
		}
		return nil
	})
	if isWebhookGone(err) {
		return fmt.Errorf("%s. Start it at %s", apierror.Message(err), describeWebhook(d.WebhookConfig()))
	}
	return err
}

func versionsInEtcd(ctx context.Context, reader etcd.Reader, s Stored) (sets.Set[string], error) {
	versions, objects := sets.New[string](), 0
	err := etcdSource(reader, etcd.Directories(s.Resource().GroupResource())[0]).list(ctx, func(item *unstructured.Unstructured) {
		objects++
		versions.Insert(versionOf(item))
	})
	switch {
	case err != nil:
		return nil, err
	case objects == 0 && !s.BeingDeleted && (s.Objects > 0 || s.LostVersion != "" || s.noWebhook): // A deletion may have just run.
		return nil, notInEtcd(s.Name)
	case versions.Has(""): // Some are encrypted.
		return nil, nil
	}
	return versions, nil
}

func notInEtcd(resource string) error {
	return errors.New("etcd has no object of " + resource + ": check that --etcd-servers and --etcd-prefix are this cluster's")
}

// Fault is something that repair mends. A Suspected one may not be there.
type Fault struct {
	Reason, Message string
	Suspected       bool
}

func newFault(kind verdict.Kind, words ...string) Fault {
	return Fault{Reason: string(kind), Message: strings.Join(words, "")}
}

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
		return []Fault{newFault(ReasonStoredVersionsInDoubt, "objects are stored in ", list(unlisted), ", which status.storedVersions does not list")}
	case d.BuiltInMigrationFailed:
		return []Fault{newFault(ReasonStoredVersionsInDoubt, "Kubernetes' own migrator failed, so objects may be stored in any version, whatever status.storedVersions says")}
	case d.InEtcd == nil && d.TrimmedBy != "" && (d.Objects > 0 || d.Error != ""):
		fault := newFault(ReasonStoredVersionsInDoubt, `status.storedVersions was trimmed by "`, d.TrimmedBy, `", with no sign of a migration, so it may be wrong`)
		fault.Suspected = true
		return []Fault{fault}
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

// Faults is a pure function. A pending deletion comes first, since mending any other may let it run.
func (d Diagnosis) Faults() []Fault {
	if !d.BeingDeleted {
		return d.mendable()
	}
	deletion := newFault(ReasonBeingDeleted, beingDeleted, ". Whatever mends it lets that happen, so repair needs ", FlagAllowDeletion)
	return append([]Fault{deletion}, d.mendable()...)
}

// NeedsRepair reports whether there is anything for repair to do.
func (d Diagnosis) NeedsRepair() bool { return len(d.mendable()) > 0 }

// Unlistable reports whether objects cannot be listed, for a cause that repair mends.
func (d Diagnosis) Unlistable() bool { return d.WebhookGone || len(d.lostVersions()) > 0 }

// Unexamined returns a finding if a failure that repair does not mend has kept the objects from being seen.
func (d Diagnosis) Unexamined() []verdict.Finding {
	cause := cmp.Or(d.Error, d.WebhookError)
	if cause == "" || d.LostVersion != "" || d.WebhookGone {
		return nil
	}
	p := problem{verdict: verdict.Unknown, reason: ReasonNotChecked, message: "its objects cannot be listed, for a cause that repair does not mend: " + cause}
	return []verdict.Finding{p.finding(affected{})}
}

// ServesNothing reports whether the CRD has been switched off, by serving no version.
func (d Diagnosis) ServesNothing() bool { return d.definition.ReadVersion() == "" }

func (d Diagnosis) mendable() (faults []Fault) {
	add := func(present bool, reason verdict.Kind, words ...string) {
		if present {
			faults = append(faults, newFault(reason, words...))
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
