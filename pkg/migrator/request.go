package migrator

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/engine/pacing"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// Request describes one migration. Only Resource is required.
type Request struct {
	// Resource is what to migrate. A version is optional. It must be served, but
	// does not choose the storage version.
	Resource schema.GroupVersionResource
	// StorageVersion is the version that a CRD is expected to store. The migration waits, without limit, until it does.
	StorageVersion string
	// Namespaces limits the migration, which then never trims a CRD's storedVersions.
	Namespaces []string
	// DryRun reports what a migration would do, and writes nothing.
	DryRun bool
	// ManagedFields, Mutation and Pruning default to Auto.
	ManagedFields ManagedFieldsPolicy
	Mutation      MutationPolicy
	Pruning       PruningPolicy
	// Backup keeps the original of each object that is allowed to lose a value. Without one, such an object fails.
	Backup Backup
	// Subresource is empty or "status".
	Subresource string
	// Encryption is what the API servers are expected to write.
	Encryption Encryption
	// MinAssurance fails the migration, and trims nothing, rather than let it succeed with less. It is checked
	// before the first write too, and defaults to Options.MinAssurance.
	MinAssurance Assurance
	// Pace defaults to Fast.
	Pace Pace

	// Checkpoint comes from an earlier Status. Finished work is not done again,
	// and failed objects are. It is ignored if the target has moved since.
	Checkpoint string
	// AskedAt is when the user asked, and defaults to now. Requests made
	// together share one reading of the API servers.
	AskedAt time.Time
	// MaxQPS returns this migration's own limit on requests a second, or 0 for
	// none. It is called for each object, so the limit can change.
	MaxQPS func() float64
	// Pause, once closed, lets the writes in flight finish and makes Migrate
	// return ErrPaused. Cancelling the context abandons them instead.
	Pause <-chan struct{}
	// Progress is called when the reason changes, and at most ten times a second
	// otherwise. Calls never overlap, and must return quickly.
	Progress func(Status)
	// Record is called with the verdict just before a CRD's storedVersions is
	// trimmed. It is retried while it fails, and nothing is trimmed until it succeeds.
	Record func(context.Context, Status) error

	// mustCount asks for a count of what is stored, whatever MinAssurance is.
	mustCount bool
}

// Encryption states what the API servers are expected to write. Any field may be set.
type Encryption struct {
	// KeyName is the write key's name, or "identity" for no encryption.
	KeyName string
	// Provider, such as "aesgcm", tells apart keys of one name.
	Provider string
	// KMSKeyID is the key ID that the KMS v2 plugin reports.
	KMSKeyID string
	// ConfigHash is the SHA-256 of the EncryptionConfiguration file.
	ConfigHash string
	// AllowConfigMismatch goes on although the API servers have loaded different files.
	AllowConfigMismatch bool
}

func (e Encryption) expectation() keyconfig.Expectation {
	return keyconfig.Expectation{KeyName: e.KeyName, Provider: e.Provider, KMSKeyID: e.KMSKeyID, ConfigHash: e.ConfigHash}
}

// Pace says how much of the API server a migration takes.
type Pace string

const (
	// PaceFast keeps the API server busy.
	PaceFast Pace = "Fast"
	// PaceGentle gives up some rate to keep other clients' latency low.
	PaceGentle Pace = "Gentle"
)

func (p Pace) pacing() pacing.Pace {
	if p == PaceGentle {
		return pacing.Gentle
	}
	return pacing.Fast
}

func (r Request) withDefaults(options Options) Request {
	now := options.Clock.Now()
	r.Namespaces = slices.Compact(slices.Sorted(slices.Values(r.Namespaces)))
	r.ManagedFields = cmp.Or(r.ManagedFields, ManagedFieldsAuto)
	r.Mutation = cmp.Or(r.Mutation, MutationAuto)
	r.Pruning = cmp.Or(r.Pruning, PruningAuto)
	r.MinAssurance = cmp.Or(r.MinAssurance, options.MinAssurance, Agreed)
	r.Pace = cmp.Or(r.Pace, PaceFast)
	if r.AskedAt.IsZero() || r.AskedAt.After(now) {
		r.AskedAt = now
	}
	if r.MaxQPS == nil {
		r.MaxQPS = func() float64 { return 0 }
	}
	if r.Progress == nil {
		r.Progress = func(Status) {}
	}
	if r.Record == nil {
		r.Record = func(context.Context, Status) error { return nil }
	}
	return r
}

// Validate returns the *Error with which Migrate would refuse the request, or nil. It makes no request.
func (r Request) Validate() error {
	r = r.withDefaults(Options{}.withHooks())
	var problems []string
	check := func(ok bool, problem, value string) {
		if !ok {
			problems = append(problems, fmt.Sprintf("%s, not %q", problem, value))
		}
	}
	name := r.Resource.Group + r.Resource.Version + r.Resource.Resource
	check(r.Resource.Resource != "" && !strings.ContainsAny(name, "/%?"), "the resource must be a plural name", r.Resource.Resource)
	if r.StorageVersion != "" {
		check(len(validation.IsDNS1035Label(r.StorageVersion)) == 0, "storageVersion must be a version such as v2", r.StorageVersion)
		check(crdmodel.MayBeCustom(r.Resource.Group), "storageVersion is for custom resources", r.Resource.GroupResource().String())
	}
	for _, namespace := range r.Namespaces {
		check(len(validation.IsDNS1123Label(namespace)) == 0, "a namespace must be a DNS label", namespace)
	}
	check(slices.Contains([]ManagedFieldsPolicy{ManagedFieldsAuto, ManagedFieldsRelabel, ManagedFieldsKeep}, r.ManagedFields),
		"managedFields must be Auto, Relabel or Keep", string(r.ManagedFields))
	check(slices.Contains([]MutationPolicy{MutationAuto, MutationAllow, MutationRefuse}, r.Mutation),
		"mutation must be Auto, Allow or Refuse", string(r.Mutation))
	check(slices.Contains([]PruningPolicy{PruningAuto, PruningAllow, PruningRefuse}, r.Pruning),
		"pruning must be Auto, Allow or Refuse", string(r.Pruning))
	check(slices.Contains([]Assurance{Assumed, Agreed, Verified}, r.MinAssurance),
		"minAssurance must be Assumed, Agreed or Verified", string(r.MinAssurance))
	check(r.Pace == PaceFast || r.Pace == PaceGentle, "pace must be Fast or Gentle", string(r.Pace))
	check(r.Subresource == "" || r.Subresource == "status", "subresource must be status", r.Subresource)
	if len(problems) > 0 {
		return failf(ReasonInvalidRequest, "%s", strings.Join(problems, "; "))
	}
	return nil
}
