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
	KindHelmDeletes           verdict.Kind = "HelmDeletes"

	// These are found by a diagnosis, or by the plan of a repair.
	KindLostVersion      verdict.Kind = "LostVersion"
	KindWebhookGone      verdict.Kind = "WebhookGone"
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
)

// KindsAllowedBy returns what a flag lets upgrade or repair go on with.
func KindsAllowedBy(flag string) []verdict.Kind {
	switch flag {
	case FlagAllowFieldLoss:
		return []verdict.Kind{KindPruned, KindInvalid, KindOwnershipLost, KindVersionUnserved}
	case FlagAllowUnsafe:
		return []verdict.Kind{KindClientsInUse, KindNotSeen, KindHelmDeletes}
	case FlagAllowDeletion:
		return []verdict.Kind{KindBeingDeleted, KindNotSaved}
	case FlagAllowMutation:
		return []verdict.Kind{KindMutated}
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
