package preflight

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/internal/crd"
)

// repairAnnotation is on a CRD for as long as a repair has changed it, so that another run can finish.
const repairAnnotation, repairFormat = "svm.dev/repair", 1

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

// repair is a CRD on its way to the form under which its objects can be migrated.
type repair struct {
	Diagnosis
	undo
	mending         *CRD
	changes, losses []string
	migrate         bool
}

// PlanRepair is a pure function. older, which may be nil, is an earlier release of the CRD. A healthy one gets no step.
func PlanRepair(d Diagnosis, live, older *CRD) Plan {
	p, r := Plan{Live: live, Name: live.Name, Unreadable: d.Error != "" || d.WebhookGone}, repair{Diagnosis: d, undo: undo{Format: repairFormat}, mending: live.DeepCopy()}
	saved, unfinished := live.Annotations[repairAnnotation]
	if unfinished && (json.Unmarshal([]byte(saved), &r.undo) != nil || r.Format != repairFormat) {
		p.Obstacles = []string{"its annotation " + repairAnnotation + " is damaged, or from a newer release"}
		return p
	}
	if len(d.Faults()) == 0 {
		return p
	}
	if d.Error != "" && d.LostVersion == "" && !d.WebhookGone {
		p.Obstacles = []string{"its objects cannot be listed, for a cause that repair does not mend: " + d.Error}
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
		for _, version := range slices.DeleteFunc(crd.From(older).VersionNames(), crd.From(r.mending).Has) {
			r.putBack(version, older)
		}
	}
	if len(d.lostVersions())+len(d.goneManagers()) > 0 && r.Conversion == nil && (older == nil || crd.From(older).ConvertsByWebhook()) {
		p.Caveat = "managedFields of a version that is gone keep their paths. A field that a conversion webhook once renamed has no owner until its manager applies again"
	}
	r.serveForMigration()

	left, under := r.from(r.mending), newRelease(crd.WithSchemas(r.mending), nil)
	if r.migrate && (!sameCRD(left, r.mending) || !sameCRD(live, r.mending)) {
		text, _ := json.Marshal(r.undo) // It has nothing that cannot be encoded.
		r.mending.Annotations = merged(r.mending.Annotations, map[string]string{repairAnnotation: string(text)})
	}
	current := live
	if r.migrate && !sameCRD(live, r.mending) {
		p.add(0, Step{Action: ApplyBridge, CRD: r.mending, Changes: strings.Join(r.changes, ". ")})
		current, r.changes = r.mending, nil
	}
	if r.migrate {
		objects := d.Objects
		if d.Error != "" {
			objects = -1
		}
		p.add(LastStage, migration(objects, under.Storage().Name, len(r.Remove)+len(r.Unserve) > 0))
	}
	outdated := d.References
	if len(withObjects(outdated.Records)) == 0 {
		outdated.Records = nil
	}
	p.addMove(LastStage, outdated, left, clientVersion(crd.From(left)), under)
	if !sameCRD(current, left) {
		p.add(LastStage, Step{Action: Apply, CRD: left, Changes: cmp.Or(strings.Join(append(r.changes, r.describe()...), ". "), "Remove the annotation "+repairAnnotation)})
	}
	if len(p.Steps) > 0 {
		p.Steps[0].Loses = append(r.losses, p.Steps[0].Loses...)
	}
	return p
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
	live := newRelease(crd.WithSchemas(r.mending), nil)
	storage := live.Storage().Name
	stored := sets.List(r.InEtcd)
	if r.InEtcd == nil {
		if stored = live.OldStoredVersions(); r.TrimmedBy != "" || r.Error != "" && len(stored) == 0 {
			stored = live.VersionNames()
		}
	}
	r.mending.Spec.Conversion, r.Conversion = &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.NoneConverter}, nil
	r.changes = append(r.changes, "Switch the conversion webhook off")
	for _, name := range live.VersionNames() {
		if name == storage {
			continue
		}
		if slices.Contains(stored, name) {
			r.migrate = true
			if live.compare(name, storage).mayDrop {
				r.losses = append(r.losses, fmt.Sprintf("objects that are stored in %s lose what only the webhook could carry to %s: %s", name, storage, list(live.fieldsOnlyIn(name, storage))))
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
	change, live := "Put "+name+" back into the CRD", crd.From(r.mending)
	if older != nil && crd.From(older).Has(name) {
		old := newRelease(crd.WithSchemas(older), nil)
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
	live := newRelease(crd.WithSchemas(r.mending), nil)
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
			} else if child != "apiVersion" && child != "kind" && child != "metadata" {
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

// TryWebhook returns an error if the webhook that a step brings into a CRD cannot be reached. It sends no object of the user's.
func TryWebhook(ctx context.Context, config *rest.Config, live, next *CRD) error {
	change := crd.Comparison{Live: crd.From(live), Next: crd.From(next)}
	if !change.Next.ConvertsByWebhook() || change.SameConversion() {
		return nil
	}
	empty := &unstructured.Unstructured{}
	empty.SetGroupVersionKind(change.Next.Kind().WithVersion(change.Next.Storage().Name))
	empty.SetName("probe")
	if _, err := callWebhook(config, change)(ctx, empty, change.Next.VersionNames()[len(next.Spec.Versions)-1]); errors.Is(err, errUnreachable) {
		return err
	}
	return nil
}
