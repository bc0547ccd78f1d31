package apply

import (
	"context"
	"errors"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/assurance/evidence"
	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	crdcheck "github.com/svm-controller/svm-controller/internal/crds/check"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/crds/references"
	"github.com/svm-controller/svm-controller/internal/engine/backup"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// MendOptions say whose references to mend.
type MendOptions struct {
	// Names are among Installed, which has every CRD.
	Names     []string
	Installed []*crdmodel.Definition
	// Records takes each of Helm's records before it is changed.
	Records *backup.Secrets
}

// Mended is the result of one scan, and of the moves that followed.
type Mended struct {
	// ByCRD has the CRDs to which there was any reference.
	ByCRD map[string]MendedCRD
	// Missed says where the scan could not look.
	Missed []verdict.Finding
	// HelmAtWork names every release that was pending, as NAMESPACE/NAME.
	HelmAtWork []string
}

// MendedCRD is what became of the references to one CRD.
type MendedCRD struct {
	Children, Records int
	// Left has the findings that kept each holder as it is.
	Left map[references.Holder][]verdict.Finding
	// Policies are admission configuration, which is never edited.
	Policies []verdict.Finding
	// Postponed names the releases whose records must move once Helm has finished.
	Postponed []string
}

type mender struct {
	MendOptions
	clients    *cluster.Clients
	cluster    *crdcheck.Cluster
	references *references.Client
	holders    *crdcheck.Holders

	mu sync.Mutex
	// protected has the resources whose records may be saved in Secrets.
	protected sets.Set[schema.GroupVersionResource]
}

// Mend is the part of Repair that is safe with nobody to ask: it makes each move of a reference that loses nothing, and changes no CRD.
func Mend(ctx context.Context, clients *cluster.Clients, options MendOptions) (Mended, error) {
	m := &mender{
		MendOptions: options,
		clients:     clients,
		cluster:     crdcheck.NewCluster(clients),
		references:  references.New(clients),
		protected:   sets.New[schema.GroupVersionResource](),
	}
	m.holders = m.cluster.Holders()
	found, err := m.cluster.FindReferences(ctx, options.Names, options.Installed)
	if err != nil {
		return Mended{}, err
	}
	result := Mended{ByCRD: map[string]MendedCRD{}, Missed: found.Missed, HelmAtWork: found.HelmAtWork}
	for _, name := range options.Names { // One record can name several CRDs, so these take turns.
		outdated := found.ByCRD[name]
		if len(outdated.Children)+len(outdated.Records.WithObjects())+len(found.Policies[name]) == 0 {
			continue
		}
		mended, err := m.mendCRD(ctx, name, outdated)
		if err != nil {
			mended = MendedCRD{Left: map[references.Holder][]verdict.Finding{}}
			for _, holder := range outdated.Holders() {
				mended.Left[holder] = findingsOf(err)
			}
		}
		mended.Policies = found.Policies[name]
		result.ByCRD[name] = mended
	}
	return result, ctx.Err()
}

// mendCRD returns an error only before its first move.
func (m *mender) mendCRD(ctx context.Context, name string, outdated references.To) (MendedCRD, error) {
	result := MendedCRD{Left: map[references.Holder][]verdict.Finding{}}
	live, err := m.cluster.CRD(ctx, name)
	switch {
	case apierrors.IsNotFound(err):
		return result, nil
	case err != nil:
		return result, err
	case plan.UnderRepair(live.ObjectMeta): // The versions that it serves now are not those that will stay.
		unfinished := plan.Problem{Verdict: verdict.Blocked, Kind: plan.KindUnfinishedRepair, Message: "a repair of the CRD has not finished"}
		return result, verdict.Gate{}.Pass("move its references", unfinished.Finding())
	}
	move, losses := m.cluster.PlanMove(ctx, live, outdated)
	result.Postponed, err = m.pendingReleases(ctx, move.Records)
	if err != nil {
		return result, err
	}
	move.Records = slices.DeleteFunc(slices.Clone(move.Records), func(record references.Record) bool {
		return slices.Contains(result.Postponed, record.Release)
	})
	failures := m.references.MoveEach(ctx, move, m.safeguards(move.Records, losses))
	for _, holder := range move.Holders() {
		switch {
		case failures[holder] != nil:
			result.Left[holder] = findingsOf(failures[holder])
		case move.Records.Has(holder):
			result.Records++
		default:
			result.Children++
		}
	}
	return result, nil
}

// pendingReleases asks anew, since the scan may have taken minutes.
func (m *mender) pendingReleases(ctx context.Context, records references.Records) (pending []string, _ error) {
	for _, release := range records.Releases() {
		atWork, err := m.references.IsHelmAtWork(ctx, release)
		if err != nil && !apierrors.IsForbidden(err) { // A role that lacks ConfigMaps is named by the scan.
			return nil, err
		}
		if atWork {
			pending = append(pending, release)
		}
	}
	return pending, nil
}

// safeguards save no child: a dry run has shown that its write changes nothing else.
func (m *mender) safeguards(records references.Records, losses map[references.Holder][]verdict.Finding) references.Safeguards {
	admit := func(ctx context.Context, holder references.Holder) (schema.GroupVersionResource, error) {
		trial, err := m.holders.Try(ctx, holder)
		if err != nil {
			return trial.Through, err
		}
		return trial.Through, verdict.Gate{}.Pass("move its references", slices.Concat(losses[holder], trial.Findings)...)
	}
	save := func(ctx context.Context, original backup.Original) error {
		if !records.Has(references.Holder{Resource: original.Resource, Name: cache.NamespacedNameAsObjectName(original.Name)}) {
			return nil
		}
		if err := m.checkProtection(ctx, original.Resource); err != nil {
			return err
		}
		return m.Records.Save(ctx, original)
	}
	return references.Safeguards{Admit: admit, Save: save}
}

func (m *mender) checkProtection(ctx context.Context, resource schema.GroupVersionResource) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.protected.Has(resource) {
		return nil
	}
	found, err := m.clients.Catalog.Lookup(ctx, resource)
	if err != nil {
		return err
	}
	finding, err := evidence.New(m.clients, nil).JudgeSecrets(ctx, assurance.Subject{Resource: found}, m.Records)
	if err != nil {
		return err
	}
	if err := (verdict.Gate{}).Pass("save a copy", finding); err != nil {
		return err
	}
	m.protected.Insert(resource)
	return nil
}

func findingsOf(failure error) []verdict.Finding {
	if refusal, ok := errors.AsType[*verdict.Refusal](failure); ok {
		return refusal.Findings
	}
	return []verdict.Finding{{Verdict: verdict.Unknown, Kind: plan.KindNotChecked, Message: apierror.Message(failure)}}
}
