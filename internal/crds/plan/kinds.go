package plan

import (
	"slices"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// The kinds of finding. The plugin's output calls them reasons.
const (
	KindStoredVersionRemoved  verdict.Kind = "StoredVersionRemoved"
	KindStorageVersionRemoved verdict.Kind = "StorageVersionRemoved"
	KindNoSharedVersion       verdict.Kind = "NoSharedVersion"
	KindImmutableField        verdict.Kind = "ImmutableField"
	KindInvalidSchema         verdict.Kind = "InvalidSchema"
	KindInvalidCRD            verdict.Kind = "InvalidCRD"
	KindWebhookNotTried       verdict.Kind = "WebhookNotTried"
	KindStoredVersionsInDoubt verdict.Kind = "StoredVersionsInDoubt"
	KindConversionRemoved     verdict.Kind = "ConversionRemoved"
	KindManagedFields         verdict.Kind = "ManagedFields"
	KindInvalid               verdict.Kind = "Invalid"
	KindPruned                verdict.Kind = "Pruned"
	KindNotChecked            verdict.Kind = "NotChecked"
	KindClientsInUse          verdict.Kind = "ClientsInUse"
	KindOwnerReferences       verdict.Kind = "OwnerReferences"
	KindHelmRecords           verdict.Kind = "HelmRecords"
	KindNotSeen               verdict.Kind = "NotSeen"
	KindBeingDeleted          verdict.Kind = "BeingDeleted"
	KindOwnershipLost         verdict.Kind = "OwnershipLost"
	KindMutated               verdict.Kind = "Mutated"

	// These are about what comes with a CRD in its release, and about how that is installed.
	KindHelmDeletes    verdict.Kind = "HelmDeletes"
	KindHelmRefuses    verdict.Kind = "HelmRefuses"
	KindHelmSkips      verdict.Kind = "HelmSkips"
	KindHelmAtWork     verdict.Kind = "HelmAtWork"
	KindManifests      verdict.Kind = "Manifests"
	KindAdmissionRules verdict.Kind = "AdmissionRules"
	KindWebhookService verdict.Kind = "WebhookService"
	KindLeftovers      verdict.Kind = "Leftovers"

	// These are found by a dry run of the migration. The last two are for objects that can be written through /status.
	KindRefused           verdict.Kind = "Refused"
	KindOnlyThroughStatus verdict.Kind = "OnlyThroughStatus"
	KindManagersKept      verdict.Kind = "ManagersKept"

	// These are found by a diagnosis, or by the plan of a repair.
	KindLostVersion      verdict.Kind = "LostVersion"
	KindWebhookGone      verdict.Kind = "WebhookGone"
	KindWebhookUntrusted verdict.Kind = "WebhookUntrusted"
	KindUnfinishedRepair verdict.Kind = "UnfinishedRepair"
	// KindVersionUnserved is about the users of a version that can no longer be served without its webhook.
	KindVersionUnserved verdict.Kind = "VersionUnserved"
	// KindNotSaved is about the objects that a pending deletion would take with no copy.
	KindNotSaved verdict.Kind = "NotSaved"
)

// The flags with which a user allows kinds of finding.
const (
	FlagAllowFieldLoss = "--allow-field-loss"
	FlagAllowUnsafe    = "--allow-unsafe"
	FlagAllowDeletion  = "--allow-deletion"
	FlagAllowMutation  = "--mutation=Allow"
	FlagAssume         = "--min-assurance=Assumed"
	FlagThroughStatus  = "--subresource=status"
	FlagKeepManagers   = FlagThroughStatus + " --managed-fields=Keep"
)

// KindsAllowedBy returns what a flag lets upgrade or repair go on with.
func KindsAllowedBy(flag string) []verdict.Kind {
	switch flag {
	case FlagAllowFieldLoss:
		return []verdict.Kind{KindPruned, KindInvalid, KindOwnershipLost, KindVersionUnserved}
	case FlagAllowUnsafe:
		return []verdict.Kind{
			KindClientsInUse, KindNotSeen, KindHelmDeletes, KindHelmAtWork, KindManifests, KindAdmissionRules, KindWebhookService,
		}
	case FlagAllowDeletion:
		return []verdict.Kind{KindBeingDeleted, KindNotSaved}
	case FlagAllowMutation:
		return []verdict.Kind{KindMutated}
	case FlagThroughStatus:
		return []verdict.Kind{KindOnlyThroughStatus}
	case FlagKeepManagers:
		return []verdict.Kind{KindManagersKept}
	case FlagAssume:
		return assurance.Gate(assurance.Assumed).Allowed
	}
	return nil
}

// overrideFor returns no override for a kind that nobody can allow.
func overrideFor(kind verdict.Kind) verdict.Override {
	flags := []string{FlagAllowFieldLoss, FlagAllowUnsafe, FlagAllowDeletion, FlagAllowMutation, FlagAssume, FlagThroughStatus, FlagKeepManagers}
	for _, flag := range flags {
		if slices.Contains(KindsAllowedBy(flag), kind) {
			return verdict.Override(flag)
		}
	}
	return ""
}

// AllowedInCheck reports whether check --allow-unsafe passes over a finding.
func AllowedInCheck(f verdict.Finding) bool {
	return f.Verdict == verdict.Unsafe || IsGapInEvidence(f.Kind)
}

// IsGapInEvidence is true of what may be out of a user's reach for good, and shows no harm.
func IsGapInEvidence(kind verdict.Kind) bool {
	return kind == KindWebhookNotTried || kind == KindNotSeen || slices.Contains(KindsAllowedBy(FlagAssume), kind)
}

func usualRemedy(kind verdict.Kind) string {
	switch kind {
	case KindPruned, KindInvalid:
		return "Move or correct those values first"
	case KindOwnershipLost:
		return "Have that manager apply its objects in the storage version, now or afterwards"
	}
	return ""
}
