package assurance

import (
	"slices"
	"time"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// ReloadPeriod is the minute after which kube-apiserver looks at its EncryptionConfiguration
// again, or asks its KMS plugin for the key ID, and some time to load what it finds.
const ReloadPeriod = time.Minute + 5*time.Second

// Outcomes is what a pass found the objects to be.
type Outcomes struct {
	Rewritten, Current int64
	// NewStorageVersion means that the resource's CRD lists more stored versions than one.
	NewStorageVersion bool
}

// MayPrecedeReload reports whether a migration may have run just before the servers load the key that it
// was meant for. The sign is objects that needed no write: they may be under the outgoing key.
func (o Observation) MayPrecedeReload(found Outcomes) bool {
	mayBeEncrypted := o.Encrypted() || o.State.Encryption().SharedCounters
	reloading := slices.ContainsFunc(o.State.Servers, func(s apiservers.Server) bool {
		return s.ReloadsItself || len(s.KeyIDReports) > 0 && mayBeEncrypted
	})
	// Where no key is in play, only a new version makes a write necessary.
	forNewVersion := found.NewStorageVersion || found.Rewritten > 0 && !mayBeEncrypted
	return reloading && found.Current > 0 && !forNewVersion && o.Expect == keyconfig.Expectation{}
}
