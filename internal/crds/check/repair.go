package check

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// repairAnnotation is on a CRD for as long as a repair has changed it, so that another run can finish.
const repairAnnotation, repairFormat = "svm.dev/repair", 1

// UnderRepair reports whether a repair has changed a CRD, and has yet to change it back.
func UnderRepair(live *CRD) bool { return metav1.HasAnnotation(live.ObjectMeta, repairAnnotation) }

// undo says how to get from a CRD under repair to the one that is to be left.
type undo struct {
	Format int `json:"format"`
	// Remove has the versions that were put back, and Unserve those that are served only for the migration.
	Remove     []string                                  `json:"remove,omitempty"`
	Unserve    []string                                  `json:"unserve,omitempty"`
	Conversion *apiextensionsv1.CustomResourceConversion `json:"conversion,omitempty"`
}

func (u undo) from(mending *CRD) *CRD {
	left := mending.DeepCopy()
	delete(left.Annotations, repairAnnotation)
	left.Spec.Versions = slices.DeleteFunc(left.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool {
		return slices.Contains(u.Remove, v.Name)
	})
	for i, v := range left.Spec.Versions {
		left.Spec.Versions[i].Served = v.Served && !slices.Contains(u.Unserve, v.Name)
	}
	if u.Conversion != nil {
		left.Spec.Conversion = u.Conversion
	}
	return left
}

const remedyStartWebhook = "Start the conversion webhook instead, if you can"

// repair is a CRD on its way to the form under which its objects can be migrated.
type repair struct {
	Diagnosis
	undo
	// live is the CRD as the cluster has it. mending is that form, before any guard is added.
	live, mending *CRD
	changes       []string
	losses        objectsByProblem
	migrate       bool
	// convert calls the webhook of mending, for Helm's records. It is nil if that cannot be reached from here.
	convert converter
	// damaged means that the annotation cannot be read.
	damaged bool
}

// newRepair is a pure function. older, which may be nil, is an earlier release of the CRD.
func newRepair(d Diagnosis, live, older *CRD) *repair {
	r := &repair{Diagnosis: d, undo: undo{Format: repairFormat}, live: live, mending: live.DeepCopy(), losses: objectsByProblem{}}
	saved, unfinished := live.Annotations[repairAnnotation]
	r.damaged = unfinished && (json.Unmarshal([]byte(saved), &r.undo) != nil || r.Format != repairFormat)
	if r.damaged {
		return r
	}
	if unfinished { // Otherwise any guards are those of an upgrade's bridge, which stays.
		r.mending = withoutGuards(live)
	}
	r.migrate = unfinished || len(d.storedVersionsFault())+len(d.goneManagers()) > 0
	if d.WebhookGone {
		r.switchConversionOff()
	}
	for _, version := range d.lostVersions() {
		r.putBack(version, older)
	}
	if older != nil && r.Conversion != nil {
		// managedFields may name its other versions, and the webhook shows where their fields have moved.
		for _, version := range slices.DeleteFunc(crdmodel.From(older).VersionNames(), crdmodel.From(r.mending).Has) {
			r.putBack(version, older)
		}
	}
	r.serveForMigration()
	if r.migrate && (!sameCRD(r.left(), r.mending) || len(r.changes) > 0) {
		text, _ := json.Marshal(r.undo) // It has nothing that cannot be encoded.
		r.mending.Annotations = merged(r.mending.Annotations, map[string]string{repairAnnotation: string(text)})
	}
	return r
}

// left returns the CRD as the repair leaves it.
func (r *repair) left() *CRD { return r.from(r.mending) }

// departing returns the versions that are served now, and not afterwards.
func (r *repair) departing() []string {
	return unserved(crdmodel.From(r.live), crdmodel.From(r.left()))
}

// relabelsAll reports whether the migration moves every managedFields entry.
func (r *repair) relabelsAll() bool { return len(r.Remove)+len(r.Unserve) > 0 }

func (r *repair) relabels(version string) bool {
	return r.relabelsAll() || !crdmodel.From(r.mending).Serves(version)
}

func (r *repair) unblocksDeletion() bool { return r.live.DeletionTimestamp != nil && r.Unlistable() }

// plan is a pure function. A healthy CRD gets no step.
func (r *repair) plan() Plan {
	p := Plan{Live: r.live, Name: r.live.Name, Unreadable: r.Error != "" || r.Unlistable(), DropsWebhook: r.WebhookGone}
	if r.damaged {
		damage := problem{verdict: verdict.Blocked, reason: ReasonUnfinishedRepair, message: "its annotation " + repairAnnotation + " is damaged, or from a newer release"}
		p.Obstacles = []verdict.Finding{damage.finding(affected{})}
		return p
	}
	if !r.NeedsRepair() {
		return p
	}
	p.Obstacles = r.Unexamined()
	if r.unblocksDeletion() { // No object will be left to migrate.
		p.add(0, Step{Action: Apply, CRD: r.mending, Changes: strings.Join(r.changes, ". ") + ", which lets the deletion run", Loses: Deletion(r.live)})
		return p
	}
	left, under := r.left(), newRelease(crdmodel.WithSchemas(r.mending), r.convert)
	current, changes := r.live, r.changes
	if r.migrate {
		current, changes = r.addBridges(&p, under), nil
		objects := r.Objects
		if r.Error != "" {
			objects = -1
		}
		p.add(LastStage, migration(objects, under.Storage().Name, r.relabelsAll()))
	}
	outdated := r.References
	if len(withObjects(outdated.Records)) == 0 {
		outdated.Records = nil
	}
	p.addMove(LastStage, outdated, left, clientVersion(crdmodel.From(left)), under)
	if !sameCRD(current, left) {
		text := cmp.Or(strings.Join(slices.Concat(changes, r.describe()), ". "), "Remove what an interrupted run has left in the CRD")
		p.add(LastStage, Step{Action: Apply, CRD: left, Changes: text})
	}
	if len(p.Steps) > 0 {
		p.Steps[0].Loses = slices.Concat(Deletion(r.live), r.losses.findings(), p.Steps[0].Loses)
	}
	return p
}

// addBridges returns the CRD under which the objects are migrated. Those that nobody could list are first made
// readable under one that refuses every write, so that they are saved and judged as they were left.
func (r *repair) addBridges(p *Plan, under release) *CRD {
	current, migrating := r.live, guarded(r.mending, r.left())
	if len(r.changes) > 0 {
		step := Step{Action: ApplyBridge, CRD: migrating, Changes: strings.Join(r.changes, ". ")}
		mayDrop := func(version string) bool { return under.compare(version, under.Storage().Name).mayDrop }
		if r.Unlistable() && slices.ContainsFunc(under.VersionNames(), mayDrop) {
			step.CRD = frozen(r.mending)
			step.Changes += ". Refuse all writes until the objects are saved and judged"
		}
		p.add(0, step)
		current = step.CRD
	}
	if !sameCRD(current, migrating) {
		p.add(LastStage, Step{Action: ApplyBridge, CRD: migrating, Changes: "Accept the writes that can lose nothing"})
	}
	return migrating
}

func (u undo) describe() (changes []string) {
	if len(u.Remove) > 0 {
		changes = append(changes, "Take "+list(u.Remove)+" out of the CRD again")
	}
	if len(u.Unserve) > 0 {
		changes = append(changes, "Stop serving "+list(u.Unserve))
	}
	if u.Conversion != nil {
		changes = append(changes, "Put the CRD's own conversion back")
	}
	return changes
}

// switchConversionOff stops serving the versions through which a write would then erase fields.
func (r *repair) switchConversionOff() {
	live := newRelease(crdmodel.WithSchemas(r.mending), nil)
	storage := live.Storage().Name
	stored := sets.List(r.InEtcd)
	if r.InEtcd == nil {
		if stored = live.OldStoredVersions(); r.TrimmedBy != "" || r.Error != "" && len(stored) == 0 {
			stored = live.VersionNames()
		}
		stored = append(stored, r.Remove...) // The list never has a version that was put back.
	}
	r.mending.Spec.Conversion, r.Conversion = &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.NoneConverter}, nil
	r.changes = append(r.changes, "Switch off the conversion webhook at "+describeWebhook(live.WebhookConfig()))
	for _, name := range live.VersionNames() {
		if name == storage {
			continue
		}
		if slices.Contains(stored, name) {
			r.migrate = true
			if live.compare(name, storage).mayDrop {
				r.losses[problem{
					verdict: verdict.Unsafe,
					reason:  ReasonPruned,
					message: fmt.Sprintf("objects that are stored in %s lose what only the webhook could carry to %s: %s", name, storage, list(live.fieldsOnlyIn(name, storage))),
					remedy:  remedyStartWebhook,
				}] = affected{}
			}
		}
		if live.Serves(name) && (live.compare(storage, name).mayDrop || live.compare(name, storage).mayDrop) {
			r.Unserve, r.migrate = append(r.Unserve, name), true // Managers must leave it.
		}
	}
}

// putBack takes a version from the older release. Without one, a schema that keeps every field shows the objects whole.
func (r *repair) putBack(name string, older *CRD) {
	version := apiextensionsv1.CustomResourceDefinitionVersion{Name: name, Schema: &apiextensionsv1.CustomResourceValidation{
		OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)},
	}}
	change, live := "Put "+name+" back into the CRD", crdmodel.From(r.mending)
	if older != nil && crdmodel.From(older).Has(name) {
		old := newRelease(crdmodel.WithSchemas(older), nil)
		version = *older.Spec.Versions[slices.Index(old.VersionNames(), name)].DeepCopy()
		change += ", as the older release has it"
		if !live.ConvertsByWebhook() && !r.WebhookGone && old.Has(live.Storage().Name) && old.needsWebhook(name, live.Storage().Name) {
			r.Conversion, r.mending.Spec.Conversion = r.mending.Spec.Conversion, older.Spec.Conversion
			change += ", with its conversion webhook"
		}
	}
	version.Served, version.Storage = true, false
	r.mending.Spec.Versions = append(r.mending.Spec.Versions, version)
	r.Remove, r.changes, r.migrate = append(r.Remove, name), append(r.changes, change), true
}

// serveForMigration lets the migration see the fields of every version that may be stored.
func (r *repair) serveForMigration() {
	live := newRelease(crdmodel.WithSchemas(r.mending), nil)
	for i, v := range r.mending.Spec.Versions {
		if r.migrate && !v.Served && (v.Storage || live.compare(v.Name, live.Storage().Name).mayDrop) {
			r.mending.Spec.Versions[i].Served, r.changes = true, append(r.changes, "Serve "+v.Name)
			if !v.Storage || !r.WebhookGone {
				r.Unserve = append(r.Unserve, v.Name)
			}
		}
	}
}

// fieldsOnlyIn names the outermost fields of one version's schema that another's lacks.
func (r release) fieldsOnlyIn(from, to string) (paths []string) {
	var compare func(path string, has, lacks *apiextensionsv1.JSONSchemaProps)
	compare = func(path string, has, lacks *apiextensionsv1.JSONSchemaProps) {
		if has.Items != nil && has.Items.Schema != nil && lacks.Items != nil && lacks.Items.Schema != nil {
			compare(path+"[*]", has.Items.Schema, lacks.Items.Schema)
		}
		for name, field := range has.Properties {
			child := strings.TrimPrefix(path+"."+name, ".")
			if other, found := lacks.Properties[name]; found {
				compare(child, &field, &other)
			} else if !isTypeOrObjectMeta(child) {
				paths = append(paths, child)
			}
		}
	}
	first, _ := r.Version(from)
	second, _ := r.Version(to)
	if compare("", first.Schema, second.Schema); len(paths) == 0 {
		return []string{"the fields that its schema leaves open"}
	}
	return slices.Sorted(slices.Values(paths))
}
