package plan

import (
	"fmt"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/simulate"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// switchConversionOff also stops serving the versions through which a write would then erase fields.
func (r *Repair) switchConversionOff() {
	live := crdmodel.WithSchemas(r.Mending)
	storage := live.Storage().Name
	stored := r.mayBeStored(live)
	r.Mending.Spec.Conversion = noConversion()
	r.undo.Conversion = nil
	r.changes = append(r.changes, "Switch off the conversion webhook at "+simulate.DescribeWebhook(live.WebhookConfig()))
	for _, version := range live.VersionNames() {
		if version == storage {
			continue
		}
		if slices.Contains(stored, version) {
			r.migrates = true
			if live.MayDrop(version, storage) {
				r.losses.AddOfCRD(lossWithoutWebhook(live, version))
			}
		}
		fieldsDiffer := live.MayDrop(storage, version) || live.MayDrop(version, storage)
		if live.Serves(version) && fieldsDiffer {
			r.undo.Unserve = append(r.undo.Unserve, version)
			r.migrates = true // Its managedFields entries must move.
		}
	}
}

// mayBeStored goes by etcd, or else by status.storedVersions where that can be trusted.
func (r *Repair) mayBeStored(live *crdmodel.Definition) []string {
	if r.InEtcd != nil {
		return sets.List(r.InEtcd)
	}
	stored := live.OldStoredVersions()
	// A list in the storage version fails only if some object needs converting.
	contradicted := r.ListFailed && len(stored) == 0
	if r.Trimmed || contradicted {
		stored = live.VersionNames()
	}
	return append(stored, r.undo.Remove...) // status.storedVersions never has a version that was put back.
}

func lossWithoutWebhook(live *crdmodel.Definition, version string) Problem {
	storage := live.Storage()
	old, _ := live.Version(version)
	paths := fieldsOnlyIn("", old.Schema, storage.Schema)
	slices.Sort(paths)
	if len(paths) == 0 {
		paths = []string{"the fields that its schema leaves open"}
	}
	return Problem{
		Verdict: verdict.Unsafe,
		Kind:    KindPruned,
		Message: fmt.Sprintf("objects that are stored in %s lose what only the webhook could carry to %s: %s",
			version, storage.Name, List(paths)),
		Remedy: RemedyStartWebhook,
	}
}

// fieldsOnlyIn names the outermost fields of one schema that another lacks.
func fieldsOnlyIn(path string, one, other *apiextensionsv1.JSONSchemaProps) []string {
	var paths []string
	if hasItems(one) && hasItems(other) {
		paths = fieldsOnlyIn(path+"[*]", one.Items.Schema, other.Items.Schema)
	}
	for name, property := range one.Properties {
		child := strings.TrimPrefix(path+"."+name, ".")
		if counterpart, found := other.Properties[name]; found {
			paths = append(paths, fieldsOnlyIn(child, &property, &counterpart)...)
		} else if !crdmodel.IsImplicit(child) {
			paths = append(paths, child)
		}
	}
	return paths
}

func hasItems(list *apiextensionsv1.JSONSchemaProps) bool {
	return list.Items != nil && list.Items.Schema != nil
}

// putBack takes a version from the older release. Without one, a schema that keeps every field shows the objects whole.
func (r *Repair) putBack(name string, older *crdmodel.CRD) {
	version := crdVersion{
		Name:   name,
		Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: crdmodel.OpenSchema()},
	}
	change := "Put " + name + " back into the CRD"
	if older != nil && crdmodel.From(older).Has(name) {
		version = copyOfVersion(older, name)
		change += ", as the older release has it"
		if r.needsWebhookOf(older, name) {
			r.undo.Conversion = r.Mending.Spec.Conversion
			r.Mending.Spec.Conversion = older.Spec.Conversion
			change += ", with its conversion webhook"
		}
	}
	version.Served = true
	version.Storage = false
	r.Mending.Spec.Versions = append(r.Mending.Spec.Versions, version)
	r.undo.Remove = append(r.undo.Remove, name)
	r.changes = append(r.changes, change)
	r.migrates = true
}

// needsWebhookOf reports whether only the older release's webhook can take a version to the storage version.
func (r *Repair) needsWebhookOf(older *crdmodel.CRD, version string) bool {
	live := crdmodel.From(r.Mending)
	if live.ConvertsByWebhook() || r.WebhookGone {
		return false
	}
	old := crdmodel.WithSchemas(older)
	storage := live.Storage().Name
	return old.Has(storage) && old.NeedsWebhook(version, storage)
}

// serveForMigration lets the migration see the fields of every version that may be stored.
func (r *Repair) serveForMigration() {
	live := crdmodel.WithSchemas(r.Mending)
	for i, version := range r.Mending.Spec.Versions {
		if version.Served {
			continue
		}
		if !version.Storage && !live.MayDrop(version.Name, live.Storage().Name) {
			continue
		}
		r.Mending.Spec.Versions[i].Served = true
		r.changes = append(r.changes, "Serve "+version.Name)
		// Without its webhook, the CRD may have no other version to serve.
		staysServed := version.Storage && r.WebhookGone
		if !staysServed {
			r.undo.Unserve = append(r.undo.Unserve, version.Name)
		}
	}
}
