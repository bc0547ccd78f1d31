package preflight

import (
	"fmt"
	"slices"
	"strings"

	"github.com/svm-controller/svm-controller/internal/apierror"
	"github.com/svm-controller/svm-controller/internal/crd"
)

func finding(verdict Verdict, reason, format string, args ...any) []Finding {
	return []Finding{{Verdict: verdict, Reason: reason, Message: fmt.Sprintf(format, args...)}}
}

// judgeSchemas returns what the new CRD alone says against it.
func judgeSchemas(next *crd.Definition) []Finding {
	for _, version := range next.Spec.Versions {
		if _, _, err := structuralOf(version); err != nil {
			return finding(Incompatible, ReasonInvalidSchema, "the API server would refuse the schema of %s: %v", version.Name, err)
		}
	}
	return nil
}

// judgeVersions returns what the two definitions alone say against the change.
func judgeVersions(c crd.Comparison) []Finding {
	const recreate = "no migration can help. Save and convert the objects, delete the CRD (which deletes them), apply the new one, and create them again"
	live, next, removed := c.Live, c.Next, strings.Join(c.RemovedStored, ", ")
	switch {
	case live.Spec.Scope != next.Spec.Scope:
		return finding(Incompatible, ReasonImmutableField, "spec.scope cannot change from %s to %s: %s", live.Spec.Scope, next.Spec.Scope, recreate)
	case live.Spec.Names.Kind != next.Spec.Names.Kind:
		return finding(Incompatible, ReasonImmutableField, "spec.names.kind cannot change from %s to %s: %s", live.Spec.Names.Kind, next.Spec.Names.Kind, recreate)
	case len(c.Shared) == 0:
		return finding(Incompatible, ReasonNoSharedVersion, "the cluster stores %s and the new CRD has only %s. Unless a release in between has both, %s",
			removed, strings.Join(next.VersionNames(), ", "), recreate)
	case c.StorageRemoved:
		return finding(Blocked, ReasonStorageVersionRemoved, "%s is removed, but is still the storage version. First apply a release that keeps it and stores %s, and then migrate",
			live.Storage().Name, strings.Join(c.Shared, " or "))
	case len(c.RemovedStored) > 0:
		return finding(Blocked, ReasonStoredVersionRemoved, "the new CRD drops %s, which status.storedVersions still lists", removed)
	case c.WebhookRemoved && len(live.Status.StoredVersions) > 1:
		return finding(Blocked, ReasonConversionRemoved, "the conversion webhook is removed while objects may be stored in any of %s", strings.Join(live.Status.StoredVersions, ", "))
	}
	return nil
}

func departingManager(manager, version string) problem {
	return problem{verdict: Blocked, reason: ReasonManagedFields, message: fmt.Sprintf(
		"managedFields of %q name %s: without that version, server-side applies fail and other writes erase all field owners", manager, version)}
}

// judgeObjects completes a report with what the objects say, and with the migration that would help.
func judgeObjects(report Report, in *inspection) Report {
	report.Objects = in.objects
	if in.countOnly { // The one finding is about them all.
		report.Findings[0].Objects, report.Findings[0].Examples = in.objects, in.examples
	}
	report.add(in.problems.findings()...)
	for _, version := range in.unchecked {
		report.add(finding(Fine, ReasonNotChecked,
			"objects were not checked against %s, which only the conversion webhook can produce. After the upgrade, migrate --dry-run checks them", version)...)
	}
	if in.err != nil {
		report.add(finding(Unknown, ReasonNotChecked, "the objects could not be checked: %s", apierror.Message(in.err))...)
	}
	if report.Verdict == Blocked {
		report.Command = "kubectl svm migrate " + report.Name
		if in.needsRelabel {
			report.Command += " --managed-fields=Relabel"
		}
	}
	return report
}

// relabelledByDefault reports whether a migration moves managedFields entries of this version without being told to.
func relabelledByDefault(live *crd.Definition, version string) bool {
	leaving := !live.Serves(version) || slices.Contains(live.OldStoredVersions(), version)
	return !live.Has(version) || leaving && !live.ConvertsByWebhook()
}
