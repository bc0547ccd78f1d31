// Package assurance has every rule that makes a migration Agreed or Verified, or a key or
// version safe to drop. The rules are pure functions of plain data, which package evidence gathers.
//
//   - agreement.go: may a migration begin?
//   - admit.go: is there enough evidence to write, and to call the result a success?
//   - fingerprint.go: does the work done so far still count?
//   - migration.go: what does a finished migration prove?
//   - safety.go, writers.go and keys.go: what does verify say?
//   - filesafety.go and currentfile.go: is a new EncryptionConfiguration safe to deploy?
//   - contents.go: could a server read all that is stored?
package assurance

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// NotServed stands in Observation.VersionHashes for a server that lacks the resource.
const NotServed = "not served"

// Subject is what is being migrated or verified.
type Subject struct {
	Resource catalog.Resource
	// StorageVersion is a CRD's storage version, and empty for built-in resources.
	StorageVersion string
	// Aggregated means that another server than kube-apiserver has the resource.
	Aggregated bool
	Namespaces []string
	Expect     keyconfig.Expectation
	// AllowConfigMismatch lets a migration write although the servers' files differ.
	AllowConfigMismatch bool
	// MustCount asks for a count of what is stored even where nothing is expected.
	MustCount bool
	// NameAllStale has a count keep the name of every stale object that it singles out, however many there are.
	NameAllStale bool
	// AllowAssumed lets a migration write, and succeed, although the servers cannot be checked.
	AllowAssumed bool
}

// Observation is what the API servers showed about one resource at one time.
type Observation struct {
	Subject
	State apiservers.State
	// VersionHashes has each server's storageVersionHash.
	VersionHashes []string
	// WriteKeys has, for each server, the keys that it may be writing. It is nil
	// if they were not probed, and WriteKeysUnknown may say why.
	WriteKeys        [][]keyconfig.Key
	WriteKeysUnknown string
	// NoObjects and NothingWritable are two causes of that: the resource is empty, or each of its objects
	// is refused, or the run is a dry one.
	NoObjects, NothingWritable bool
	// Reads is what reading objects through every server showed.
	Reads Reads
}

// Reads is the result of reading the same objects through every server. It is zero if that was not done.
type Reads struct {
	// Objects counts those that every server read. NoObjects means that the resource has none.
	Objects   int
	NoObjects bool
	// UnderWriteKey means that one of them is stored under ShownWriteKey, and that no server needed a second secret for it.
	UnderWriteKey bool
	// Failure names an object that a server cannot read. ReadByOthers means that another server can.
	Failure      string
	ReadByOthers bool
}

// WriteKey returns the key that all servers were seen to write, or zero.
func (o Observation) WriteKey() keyconfig.Key {
	all := slices.Concat(o.WriteKeys...)
	if len(all) == 0 || len(all) != len(o.WriteKeys) || len(slices.Compact(all)) > 1 {
		return keyconfig.Key{}
	}
	return all[0]
}

// WhyWriteKeyUnknown explains a zero WriteKey.
func (o Observation) WhyWriteKeyUnknown() string {
	return cmp.Or(o.WriteKeysUnknown, "other clients' traffic hid the write key in the API server's counters")
}

// Target returns the form that objects should be in: under the key that is written, or else the expected one.
func (o Observation) Target() etcd.Target {
	key := cmp.Or(o.WriteKey(), withCurrentID(o.Expect.Key(), o.State))
	if o.WriteKey().Provider == "" && o.WriteKey() != (keyconfig.Key{}) {
		key.Provider = o.Expect.Provider
	}
	return etcd.Target{Key: key, VersionHash: o.versionHash(), SingleVersion: o.store().Group == ""}
}

// Encrypted reports whether the resource is known to be written encrypted.
func (o Observation) Encrypted() bool {
	key := o.WriteKey()
	writtenEncrypted := key != keyconfig.Key{} && key != keyconfig.Plaintext()
	return writtenEncrypted || slices.Contains(o.State.Encryption().Resources, o.store().String())
}

// ObjectBytes estimates the mean stored size. It is 0 if unknown.
func (o Observation) ObjectBytes() (size int64) {
	for _, server := range o.State.Servers {
		size = max(size, server.ObjectBytes(o.store()))
	}
	return size
}

func (s Subject) store() schema.GroupResource { return catalog.Store(s.Resource.GVR.GroupResource()) }

func (o Observation) versionHash() string {
	if o.StorageVersion != "" {
		return etcd.VersionHash(schema.GroupVersionKind{Group: o.Resource.GVR.Group, Version: o.StorageVersion, Kind: o.Resource.Kind})
	}
	for _, hash := range o.VersionHashes {
		if hash != NotServed {
			return hash
		}
	}
	return ""
}

// withCurrentID narrows a KMS provider down to its current key ID, since its older IDs have the same name.
func withCurrentID(key keyconfig.Key, state apiservers.State) keyconfig.Key {
	id, hasID := state.Servers[0].KeyIDs()[key.Name]
	mayBeKMS := key.Provider == "" || key.Provider == keyconfig.KMS
	if hasID && mayBeKMS && key.IDHash == "" {
		key.Provider = keyconfig.KMS
		key.IDHash = id
	}
	return key
}
