package plan

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/references"
	"github.com/svm-controller/svm-controller/internal/crds/simulate"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// RemedyStartWebhook goes with whatever is lost by switching a conversion webhook off.
const RemedyStartWebhook = "Start the conversion webhook instead, if you can"

// Damage is what a diagnosis has found wrong with one CRD.
type Damage struct {
	// NeedsRepair means that there is any fault to mend, including those that no other field shows.
	NeedsRepair bool
	// NeedsMigration means that status.storedVersions may be wrong, or that managedFields name a version which is gone.
	NeedsMigration bool
	// LostVersions are stored, and not in the CRD.
	LostVersions []string
	// WebhookGone means that the API server gets no connection to the conversion webhook.
	WebhookGone bool
	// InEtcd has the versions in which objects are stored. It is nil unless etcd showed every one.
	InEtcd sets.Set[string]
	// Trimmed means that someone took versions out of status.storedVersions, with no sign of a migration.
	Trimmed bool
	// ListFailed means that Objects is not known.
	ListFailed bool
	Objects    int
	// Unexamined says what has kept the objects from being seen, if a repair does not mend that.
	Unexamined []verdict.Finding
	// References name a version that the CRD does not serve.
	References references.To
}

// Unlistable reports whether objects cannot be listed, for a cause that a repair mends.
func (d Damage) Unlistable() bool { return d.WebhookGone || len(d.LostVersions) > 0 }

// Repair is a CRD on its way to the form under which its objects can be migrated.
type Repair struct {
	Damage
	// Live is the CRD as the cluster has it.
	Live *crdmodel.CRD
	// Mending is the form for the migration, before any guard is added.
	Mending *crdmodel.CRD
	// Convert, if it is set before Plan is called, converts Helm's records with the webhook of Mending.
	Convert simulate.Converter

	undo undo
	// badAnnotation means that an earlier run's undo cannot be read.
	badAnnotation bool
	// changes describe how Mending differs from Live, and losses what that costs.
	changes  []string
	losses   Problems
	migrates bool
}

// NewRepair works out what to do to a CRD. older, which may be nil, is an earlier release of it.
func NewRepair(damage Damage, live, older *crdmodel.CRD) *Repair {
	r := &Repair{
		Damage:  damage,
		Live:    live,
		Mending: live.DeepCopy(),
		undo:    undo{Format: repairFormat},
		losses:  Problems{},
	}
	saved, unfinished := live.Annotations[repairAnnotation]
	if unfinished {
		err := json.Unmarshal([]byte(saved), &r.undo)
		if err != nil || r.undo.Format != repairFormat {
			r.badAnnotation = true
			return r
		}
		r.Mending = WithoutGuards(live) // Without the annotation, guards are those of an upgrade's bridge, which stays.
	}
	r.migrates = unfinished || damage.NeedsMigration
	if damage.WebhookGone {
		r.switchConversionOff()
	}
	for _, version := range damage.LostVersions {
		r.putBack(version, older)
	}
	if older != nil && r.undo.Conversion != nil {
		// managedFields may name the older release's other versions, and its webhook shows where their fields have moved.
		for _, version := range slices.DeleteFunc(crdmodel.From(older).VersionNames(), crdmodel.From(r.Mending).Has) {
			r.putBack(version, older)
		}
	}
	if r.migrates {
		r.serveForMigration()
		r.recordUndo()
	}
	return r
}

func (r *Repair) recordUndo() {
	if len(r.changes) == 0 && SameCRD(r.Left(), r.Mending) {
		return
	}
	text, _ := json.Marshal(r.undo) // It has nothing that cannot be encoded.
	r.Mending.Annotations = merged(r.Mending.Annotations, map[string]string{repairAnnotation: string(text)})
}

// Left returns the CRD as the repair leaves it.
func (r *Repair) Left() *crdmodel.CRD { return r.undo.from(r.Mending) }

// Departing returns the versions that are served before the repair, and not afterwards.
func (r *Repair) Departing() []string {
	return crdmodel.Comparison{Live: crdmodel.From(r.Live), Next: crdmodel.From(r.Left())}.Unserved()
}

// relabelsAll reports whether the migration moves every managedFields entry.
func (r *Repair) relabelsAll() bool { return len(r.undo.Remove) > 0 || len(r.undo.Unserve) > 0 }

// Relabels reports whether the migration moves the managedFields entries that name a version.
func (r *Repair) Relabels(version string) bool {
	return r.relabelsAll() || !crdmodel.From(r.Mending).Serves(version)
}

// UnblocksDeletion reports whether the fault is all that holds up a deletion of the CRD.
func (r *Repair) UnblocksDeletion() bool { return r.Live.DeletionTimestamp != nil && r.Unlistable() }

// Plan returns the steps. A healthy CRD gets none.
func (r *Repair) Plan() Plan {
	result := Plan{
		Live:         r.Live,
		Name:         r.Live.Name,
		Unreadable:   r.ListFailed || r.Unlistable(),
		DropsWebhook: r.WebhookGone,
	}
	if r.badAnnotation {
		problem := Problem{
			Verdict: verdict.Blocked,
			Kind:    KindUnfinishedRepair,
			Message: "its annotation " + repairAnnotation + " is damaged, or from a newer release",
		}
		result.Obstacles = []verdict.Finding{problem.Finding()}
		return result
	}
	if !r.NeedsRepair {
		return result
	}
	result.Obstacles = slices.Clone(r.Unexamined)
	if r.UnblocksDeletion() { // No object will be left to migrate.
		result.add(0, Step{
			Action:  Apply,
			CRD:     r.Mending,
			Changes: strings.Join(r.changes, ". ") + ", which lets the deletion run",
			Loses:   Deletion(r.Live),
		})
		return result
	}
	r.addSteps(&result)
	if len(result.Steps) > 0 {
		first := &result.Steps[0]
		first.Loses = slices.Concat(Deletion(r.Live), r.losses.Findings(), first.Loses)
	}
	return result
}

func (r *Repair) addSteps(result *Plan) {
	left := r.Left()
	under := simulate.New(crdmodel.WithSchemas(r.Mending), r.Convert)
	current := r.Live
	pendingChanges := r.changes
	if r.migrates {
		current = r.addBridges(result, under.Definition)
		pendingChanges = nil
		objects := r.Objects
		if r.ListFailed {
			objects = uncounted
		}
		result.add(LastStage, migration(objects, under.Storage().Name, r.relabelsAll()))
	}

	outdated := r.References
	if len(outdated.Records.WithObjects()) == 0 { // An old copy of the CRD alone is no reason to write a record.
		outdated.Records = nil
	}
	result.addMove(LastStage, outdated, left, crdmodel.From(left).ClientVersion(), under)

	if !SameCRD(current, left) {
		changes := strings.Join(slices.Concat(pendingChanges, r.undo.describe()), ". ")
		result.add(LastStage, Step{
			Action:  Apply,
			CRD:     left,
			Changes: cmp.Or(changes, "Remove what an interrupted run has left in the CRD"),
		})
	}
}

// addBridges returns the CRD under which the objects are migrated. Objects that nobody could list are first made
// readable under a CRD that refuses every write, so that they are saved and judged as they were left.
func (r *Repair) addBridges(result *Plan, mending *crdmodel.Definition) *crdmodel.CRD {
	current := r.Live
	migrating := guarded(r.Mending, r.Left(), nil)
	if len(r.changes) > 0 {
		step := Step{Action: ApplyBridge, CRD: migrating, Changes: strings.Join(r.changes, ". ")}
		mayDrop := func(version string) bool { return mending.MayDrop(version, mending.Storage().Name) }
		if r.Unlistable() && slices.ContainsFunc(mending.VersionNames(), mayDrop) {
			step.CRD = frozen(r.Mending)
			step.Changes += ". Refuse all writes until the objects are saved and judged"
		}
		result.add(0, step)
		current = step.CRD
	}
	if !SameCRD(current, migrating) {
		result.add(LastStage, Step{Action: ApplyBridge, CRD: migrating, Changes: "Accept the writes that can lose nothing"})
	}
	return migrating
}
