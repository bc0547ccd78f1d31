package check

import (
	"slices"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// The kinds of finding. The plugin's output calls them reasons.
const (
	ReasonStoredVersionRemoved  verdict.Kind = "StoredVersionRemoved"
	ReasonStorageVersionRemoved verdict.Kind = "StorageVersionRemoved"
	ReasonNoSharedVersion       verdict.Kind = "NoSharedVersion"
	ReasonImmutableField        verdict.Kind = "ImmutableField"
	ReasonInvalidSchema         verdict.Kind = "InvalidSchema"
	ReasonInvalidCRD            verdict.Kind = "InvalidCRD"
	ReasonWebhookNotTried       verdict.Kind = "WebhookNotTried"
	ReasonStoredVersionsInDoubt verdict.Kind = "StoredVersionsInDoubt"
	ReasonConversionRemoved     verdict.Kind = "ConversionRemoved"
	ReasonManagedFields         verdict.Kind = "ManagedFields"
	ReasonInvalid               verdict.Kind = "Invalid"
	ReasonPruned                verdict.Kind = "Pruned"
	ReasonNotChecked            verdict.Kind = "NotChecked"
	ReasonClientsInUse          verdict.Kind = "ClientsInUse"
	ReasonOwnerReferences       verdict.Kind = "OwnerReferences"
	ReasonHelmRecords           verdict.Kind = "HelmRecords"
	ReasonNotSeen               verdict.Kind = "NotSeen"
	ReasonBeingDeleted          verdict.Kind = "BeingDeleted"
	ReasonOwnershipLost         verdict.Kind = "OwnershipLost"
	ReasonMutated               verdict.Kind = "Mutated"
	ReasonHelmDeletes           verdict.Kind = "HelmDeletes"

	// These are found by a diagnosis, or by the plan of a repair.
	ReasonLostVersion      verdict.Kind = "LostVersion"
	ReasonWebhookGone      verdict.Kind = "WebhookGone"
	ReasonUnfinishedRepair verdict.Kind = "UnfinishedRepair"
	// ReasonVersionUnserved is about the users of a version that can no longer be served without its webhook.
	ReasonVersionUnserved verdict.Kind = "VersionUnserved"
	// ReasonNotSaved is about the objects that a pending deletion would take with no copy.
	ReasonNotSaved verdict.Kind = "NotSaved"
)

// The flags with which a user allows kinds of finding.
const (
	FlagAllowFieldLoss = "--allow-field-loss"
	FlagAllowUnsafe    = "--allow-unsafe"
	FlagAllowDeletion  = "--allow-deletion"
	FlagAllowMutation  = "--mutation=Allow"
	FlagAssume         = "--min-assurance=Assumed"
)

// KindsAllowedBy returns what a flag lets upgrade or repair go on with.
func KindsAllowedBy(flag string) []verdict.Kind {
	switch flag {
	case FlagAllowFieldLoss:
		return []verdict.Kind{ReasonPruned, ReasonInvalid, ReasonOwnershipLost, ReasonVersionUnserved}
	case FlagAllowUnsafe:
		return []verdict.Kind{ReasonClientsInUse, ReasonNotSeen, ReasonHelmDeletes}
	case FlagAllowDeletion:
		return []verdict.Kind{ReasonBeingDeleted, ReasonNotSaved}
	case FlagAllowMutation:
		return []verdict.Kind{ReasonMutated}
	case FlagAssume:
		return assurance.Gate(assurance.Assumed).Allowed
	}
	return nil
}

// overrideFor returns no override for a kind that nobody can allow.
func overrideFor(kind verdict.Kind) verdict.Override {
	for _, flag := range []string{FlagAllowFieldLoss, FlagAllowUnsafe, FlagAllowDeletion, FlagAllowMutation, FlagAssume} {
		if slices.Contains(KindsAllowedBy(flag), kind) {
			return verdict.Override{Flag: flag}
		}
	}
	return verdict.Override{}
}

// AllowedInCheck reports whether check --allow-unsafe passes over a finding.
func AllowedInCheck(f verdict.Finding) bool {
	return f.Verdict == verdict.Unsafe || isGapInEvidence(f.Kind)
}

// isGapInEvidence is true of what may be out of a user's reach for good, and shows no harm.
func isGapInEvidence(kind verdict.Kind) bool {
	return kind == ReasonWebhookNotTried || kind == ReasonNotSeen || slices.Contains(KindsAllowedBy(FlagAssume), kind)
}
