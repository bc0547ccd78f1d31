package rotate

import (
	"context"
	"maps"

	"github.com/svm-controller/svm-controller/internal/assurance"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// followsKMS reports whether the key changes in a KMS, and the file stays as it is.
func (s *state) followsKMS() bool { return s.last() == originalFile }

// noteKeyIDs records the key IDs that are to be replaced.
func (r *rotation) noteKeyIDs(ctx context.Context) error {
	report, err := r.verifyOnce(ctx)
	if err != nil {
		return err
	}
	r.state.KeyID.From = outgoingKeyIDs(r.seen.Encryption().KeyIDs, report)
	return nil
}

// outgoingKeyIDs leaves out a provider that has values under an older ID: its present one is new already.
func outgoingKeyIDs(present map[string]string, report assurance.Report) map[string]string {
	outgoing := maps.Clone(present)
	for _, resource := range report.Resources {
		for _, stored := range resource.Stored {
			if stored.Stale && stored.Key.IDHash != "" {
				delete(outgoing, stored.Key.Name)
			}
		}
	}
	return outgoing
}

// hasNewKeyID reports whether the servers were last seen with a new ID for this provider.
func (r *rotation) hasNewKeyID(provider keyconfig.Key) bool {
	if !r.state.followsKMS() || len(r.seen.Servers) == 0 {
		return false
	}
	return r.state.KeyID.Pending(r.seen, []keyconfig.Key{provider}) == ""
}

func (r *rotation) awaitKeyID(ctx context.Context) error {
	r.Note("Rotate the key in the KMS, if you have not yet. An API server asks its plugin for the key ID once a minute.")
	return r.cluster.await(ctx, func() (string, error) {
		f, err := r.observe(ctx)
		return f.keyIDPending, err
	})
}
