package check

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/crds/references"
	"github.com/svm-controller/svm-controller/internal/engine/writer"
	"github.com/svm-controller/svm-controller/internal/safetext"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// Faults returns what is broken. One whose verdict is Unknown is only suspected.
// A pending deletion comes first, since mending any other fault may let it run.
func (d Diagnosis) Faults() []verdict.Finding {
	faults := slices.Concat(d.mendable(), d.leftToTheOwner())
	if !d.BeingDeleted {
		return faults
	}
	message := plan.BeingDeleted + ". Whatever mends it lets that happen, so repair needs " + plan.FlagAllowDeletion
	return append([]verdict.Finding{fault(plan.KindBeingDeleted, message)}, faults...)
}

// leftToTheOwner returns the faults that repair does not mend. Their messages have the remedy.
func (d Diagnosis) leftToTheOwner() []verdict.Finding {
	var faults []verdict.Finding
	if d.untrusted {
		faults = append(faults, fault(plan.KindWebhookUntrusted, untrustedWebhook+". "+remedyCABundle))
	}
	for _, problem := range d.dangling.Sorted() {
		faults = append(faults, fault(problem.Kind, problem.Message+". "+problem.Remedy))
	}
	return faults
}

// CanBeMigrated is false if a fault keeps the objects from being read. That comes first.
func (d Diagnosis) CanBeMigrated() bool { return !d.untrusted && !d.Unlistable() }

func fault(kind verdict.Kind, message string) verdict.Finding {
	return verdict.Finding{Verdict: verdict.Blocked, Kind: kind, Message: message}
}

// NeedsRepair reports whether there is anything for repair to do.
func (d Diagnosis) NeedsRepair() bool { return len(d.mendable()) > 0 }

// Unlistable reports whether objects cannot be listed, for a cause that repair mends.
func (d Diagnosis) Unlistable() bool { return d.damage().Unlistable() }

// ServesNothing reports whether the CRD has been switched off, by serving no version.
func (d Diagnosis) ServesNothing() bool { return d.definition.ReadVersion() == "" }

// Unexamined returns a finding if a failure that repair does not mend has kept the objects from being seen.
func (d Diagnosis) Unexamined() []verdict.Finding {
	cause := cmp.Or(d.Error, d.WebhookError)
	if cause == "" || d.LostVersion != "" || d.WebhookGone {
		return nil
	}
	problem := notChecked("its objects cannot be listed, for a cause that repair does not mend: " + cause)
	if d.untrusted {
		problem.Remedy = remedyCABundle
	}
	return []verdict.Finding{problem.Finding()}
}

// damage returns what the planner goes by.
func (d Diagnosis) damage() plan.Damage {
	return plan.Damage{
		NeedsRepair:    d.NeedsRepair(),
		NeedsMigration: len(d.storedVersionsFault()) > 0 || len(d.goneManagers()) > 0,
		LostVersions:   d.lostVersions(),
		WebhookGone:    d.WebhookGone,
		InEtcd:         d.InEtcd,
		Trimmed:        d.TrimmedBy != "",
		ListFailed:     d.Error != "",
		Objects:        d.Objects,
		Unexamined:     d.Unexamined(),
		References:     d.References,
	}
}

func (d Diagnosis) mendable() []verdict.Finding {
	var faults []verdict.Finding
	add := func(kind verdict.Kind, message string) { faults = append(faults, fault(kind, message)) }

	children := slices.DeleteFunc(slices.Clone(d.References.Children), references.Child.IsHalfMoved)
	halfMoved := len(children) < len(d.References.Children)
	if halfMoved || plan.UnderRepair(d.definition.Metadata) || d.definition.SpecOwnedBy(writer.FieldManager) {
		add(plan.KindUnfinishedRepair, "an upgrade or a repair was interrupted")
	}
	if lost := d.lostVersions(); len(lost) > 0 {
		add(plan.KindLostVersion, "objects are stored in "+plan.List(lost)+", which the CRD no longer has, so they cannot be read")
	}
	if d.WebhookGone {
		add(plan.KindWebhookGone, "the conversion webhook cannot be reached, so lists fail. Start it, unless it is gone for good")
	}
	faults = append(faults, d.storedVersionsFault()...)
	if managers := d.goneManagers(); len(managers) > 0 {
		add(plan.KindManagedFields, "managedFields name a version that is gone, so server-side applies fail: "+plan.List(managers))
	}
	if len(children) > 0 {
		add(plan.KindOwnerReferences, "the ownerReferences of "+safetext.Counted(len(children), "object")+
			" name a version that is not served, so they are never garbage-collected")
	}
	if records := d.References.Records.WithObjects(); len(records) > 0 {
		add(plan.KindHelmRecords, "Helm's records name "+plan.List(records.Versions())+
			", which is not served, so these releases cannot be upgraded: "+plan.List(records.Releases()))
	}
	return faults
}

// lostVersions are stored, and not in the CRD.
func (d Diagnosis) lostVersions() []string {
	stored := d.InEtcd.Clone()
	if d.LostVersion != "" {
		stored.Insert(d.LostVersion)
	}
	return slices.DeleteFunc(sets.List(stored), d.definition.Has)
}

// storedVersionsFault goes by etcd, or else by who wrote the list.
func (d Diagnosis) storedVersionsFault() []verdict.Finding {
	unlisted := slices.DeleteFunc(sets.List(d.InEtcd), func(name string) bool {
		return !d.definition.Has(name) || slices.Contains(d.definition.Status.StoredVersions, name)
	})
	mayHaveObjects := d.Objects > 0 || d.Error != ""
	finding := fault(plan.KindStoredVersionsInDoubt, "")
	switch {
	case len(unlisted) > 0:
		finding.Message = "objects are stored in " + plan.List(unlisted) + ", which status.storedVersions does not list"
	case d.BuiltInMigrationFailed:
		finding.Message = "Kubernetes' own migrator failed, so objects may be stored in any version, whatever status.storedVersions says"
	case d.InEtcd == nil && d.TrimmedBy != "" && mayHaveObjects:
		finding.Verdict = verdict.Unknown
		finding.Message = `status.storedVersions was trimmed by "` + d.TrimmedBy + `", with no sign of a migration, so it may be wrong`
	default:
		return nil
	}
	return []verdict.Finding{finding}
}

// goneManagers name a version that the CRD lacks.
func (d Diagnosis) goneManagers() []string {
	var names []string
	for _, manager := range d.OldManagers {
		if manager.Removed {
			names = append(names, manager.Manager+" ("+manager.Version+")")
		}
	}
	return names
}
