package migrator

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/engine/pacing"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// ErrServersDisagree says that the API servers do not all write one key yet.
var ErrServersDisagree = errors.New("the API servers disagree")

// KeyUsage says whether a resource needs migrating for the sake of a key.
type KeyUsage struct {
	// Current means that no object needs it. Stale means that some were seen to. With neither, it could not be told.
	Current, Stale bool
	// Encrypted is false for a resource without objects, or without a rule.
	Encrypted bool
	// WriteKey is the key that every API server writes it with, if that was seen.
	WriteKey Encryption
	// OldKeys names the others under which objects are stored.
	OldKeys []string
	// Assurance and ServerFingerprint are as in a Status.
	Assurance         Assurance
	ServerFingerprint string
}

// KeyUsage finds out whether all objects of a resource are under the write key. It reads one object of a resource
// that has no rule. Otherwise it makes a few of a migration's writes to find that key, and reads every object.
func (m *Migrator) KeyUsage(ctx context.Context, resource schema.GroupResource) (KeyUsage, error) {
	request := Request{Resource: resource.WithVersion(""), Pace: PaceGentle, mustCount: true}.withDefaults(m.options)
	if err := request.Validate(); err != nil {
		return KeyUsage{}, err
	}
	status := &reporter{publish: request.Progress, clock: m.options.Clock, retryTimeout: apierror.DeniedPatience}
	flow := m.pacer.NewFlow(pacing.Gentle, request.MaxQPS, m.options.Observer.Throttled)
	return m.newRun(ctx, request, status, flow).keyUsage(pacing.WithFlow(ctx, flow))
}

func (r *run) keyUsage(ctx context.Context) (KeyUsage, error) {
	defer r.settler.unlockCounters()
	t, err := r.settler.resolve(ctx)
	if err != nil {
		return KeyUsage{}, err
	}
	if err := r.settler.lockSharedCounters(ctx, t, r.request.AskedAt); err != nil {
		return KeyUsage{}, err
	}
	seen, err := r.servers.keyUsage(ctx, t)
	if err != nil {
		return KeyUsage{}, err
	}
	if why := seen.Disagreement(); why != "" {
		return KeyUsage{}, fmt.Errorf("%w: %s", ErrServersDisagree, why)
	}
	return describeKeyUsage(seen), nil
}

func describeKeyUsage(seen assurance.KeyUsage) KeyUsage {
	usage := KeyUsage{
		Current:           seen.Current(),
		Stale:             seen.Stale(),
		Encrypted:         !seen.NeedsNoKey,
		Assurance:         Assurance(seen.Level()),
		ServerFingerprint: seen.Fingerprint().String(),
	}
	if key := seen.WriteKey(); key == keyconfig.Plaintext() {
		usage.WriteKey.KeyName = keyconfig.Identity
	} else {
		usage.WriteKey = Encryption{KeyName: key.Name, Provider: key.Provider}
	}
	for _, key := range seen.OldKeys() {
		usage.OldKeys = append(usage.OldKeys, key.String())
	}
	return usage
}
