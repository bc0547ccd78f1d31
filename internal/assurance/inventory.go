package assurance

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// Scope is what verify is asked about.
type Scope struct {
	Subjects []Subject
	// File is set when keys are taken from an EncryptionConfiguration.
	File *keyconfig.Config
	// WholeFile means that the question is about everything that is stored. Unreachable then describes
	// what may be stored beyond the Subjects, and Unserved has the file's entries that match no API.
	WholeFile   bool
	Unreachable []string
	Unserved    []UnservedEntry
	// Undiscovered has the errors of discovery that may have hidden a Subject.
	Undiscovered []string
	// KeysMayStay means that a key is meant to go on writing some resources, although others have left it.
	KeysMayStay bool
	// Proofs are what earlier migrations found out about write keys.
	Proofs []WriteKeyProof
}

// UnservedEntry is a resource in an EncryptionConfiguration that the API lacks.
type UnservedEntry struct {
	Entry schema.GroupResource
	// Nearest is a served resource with a like name, if there is one.
	Nearest string
}

// AboutKeys reports whether a key is to be dropped, and not only a version.
func (s Scope) AboutKeys() bool {
	return s.File != nil || slices.ContainsFunc(s.Subjects, func(s Subject) bool { return s.Expect.HasKey() })
}

// LeftOut reports whether a subject is counted only to see that the file is right to leave it out.
func (s Scope) LeftOut(subject Subject) bool { return s.WholeFile && !s.File.Covers(subject.store()) }

// Inventory is the evidence for verify: what is stored, and the servers' state before and after it was counted.
type Inventory struct {
	Scope
	Before, After apiservers.State
	Resources     []Counted
	// FromEtcd means that etcd was given. If it is not usable, EtcdErr says why and nothing was counted.
	FromEtcd bool
	EtcdErr  error
	// Elsewhere has the values outside the Resources that are encrypted or covered, as far as ElsewhereErr let them be read.
	Elsewhere    []etcd.Group
	ElsewhereErr error
}

// Counted is one resource's count against its Target, as far as Err let it get.
type Counted struct {
	Observation
	Count etcd.Count
	// Managers are those in the managedFields of custom resources, in a question about versions.
	Managers []crdmodel.Manager
	Err      error
}

// Decrypted reports whether every encrypted object was decrypted with the file's secrets.
func (c Counted) Decrypted() bool {
	proved := 0
	for form, objects := range c.Count.Forms {
		if form.Proof == etcd.Decrypted || form.Key == keyconfig.Plaintext() {
			proved += objects
		}
	}
	return proved == c.Count.Objects
}

// MayHideSecondSecret reports whether only reading every object through the API can show that its key's name stands for
// one secret. A server has read them all into its cache, but with the keys of that time.
func (c Counted) MayHideSecondSecret() bool {
	key := c.Target().Key
	if !key.Local() || c.Decrypted() {
		return false
	}
	return slices.ContainsFunc(c.State.Servers, func(server apiservers.Server) bool {
		return server.Reloads > 0 || server.FailedReads(key.Name) > 0
	})
}

// key returns the expected key, with the provider that its objects are stored under where the user named none.
func (c Counted) key() (key keyconfig.Key, providers []string) {
	key = c.Target().Key
	objects := map[string]int{}
	for form, n := range c.Count.Forms {
		if form.Key.Is(key) && form.Key.Provider != "" {
			objects[form.Key.Provider] += n
		}
	}
	providers = slices.Sorted(maps.Keys(objects))
	if key.Provider == "" && len(providers) == 1 && objects[providers[0]]+c.Count.Stale+c.Count.Undecided == c.Count.Objects {
		key.Provider = providers[0]
	}
	return key, providers
}

// earlier returns the metrics that a server had before the count, or else those that it has now.
func (in Inventory) earlier(server apiservers.Server) apiservers.Metrics {
	if i := slices.IndexFunc(in.Before.Servers, func(s apiservers.Server) bool { return s.SameProcess(server.Metrics) }); i >= 0 {
		return in.Before.Servers[i].Metrics
	}
	return server.Metrics
}
