package assurance

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// FileChange is the evidence for check --encryption-config.
type FileChange struct {
	// Next is the file to be deployed. Current is the one that the servers are said to run, or nil.
	Next, Current *keyconfig.Config
	// State has no Servers if the API was not asked.
	State apiservers.State
	// Stored is etcd or a snapshot, as Next reads it. Without it, Counts are made through the API, which does not reach Unreachable.
	Stored      *etcd.Summary
	Counts      []KeyCount
	Unreachable []string
	// StoredByCurrent is the same as Current reads it. It is needed only if MustTryCurrent.
	StoredByCurrent *etcd.Summary
	// SnapshotOnly means that Stored is a backup, and that nothing shows what the servers have written since.
	SnapshotOnly bool
	// Restore means that Next is also a rotation's archive: every server gets the file at once.
	Restore bool
	// CurrentTrusted means that the caller has deployed Current.
	CurrentTrusted bool
	// Located means that the API's objects were looked for in the etcd of Stored. Unlocated has the resources that were not found.
	Located   bool
	Unlocated []Unlocated
	// Undiscovered has the errors of discovery that may have hidden a resource.
	Undiscovered []string
	// Unserved has the entries of both files that match no resource.
	Unserved []UnservedEntry
	// Plugins has the KMS plugins of Next that were called.
	Plugins keyconfig.Plugins
}

// Unlocated is a resource that is not shown to be in the etcd that was read.
type Unlocated struct {
	Resource schema.GroupResource
	Cause    string
	// Unreadable means that the API server cannot read the objects, and so could name none to look for.
	Unreadable bool
}

// KeyCount counts as stale the objects of a resource that are under a key which Next does not read them with.
type KeyCount struct {
	Resource schema.GroupResource
	etcd.Count
	// Unreadable says which objects could not be read at all. Those that the counters leave in doubt are Undecided.
	Unreadable string
}

// FileReport is the answer of check --encryption-config.
type FileReport struct {
	Judgement
	// Advice has each remedy once.
	Advice []string
	// Ciphertext, Secrets and Counters are what the verdict rests on. CurrentShown means that the servers' hashes bear Current out.
	Ciphertext, Secrets, Counters, CurrentShown bool
	// SnapshotOnly and Restore are as in FileChange.
	SnapshotOnly, Restore bool
	// APIServers is 0 if their number is unknown. OtherFile counts those that have loaded neither file.
	APIServers, OtherFile int
	Changes               []WriteChange
	// Problems are the stored values that Next does not read.
	Problems []ValueFinding
	Coverage Coverage
	Warnings []string
}

// WriteChange says that a resource, or an entry of a file, will be written under another key than it is now.
type WriteChange struct {
	Resource string
	From, To keyconfig.Key
}

// Running returns the file that the servers are said or seen to run, or nil. For servers without one, it is a file with no rule.
func (c FileChange) Running() *keyconfig.Config {
	switch {
	case c.Current != nil || len(c.State.Servers) == 0 || c.State.NoMetrics:
		return c.Current
	case AllHaveLoaded(c.State, c.Next):
		return c.Next
	case !c.State.Encryption().Configured:
		return &keyconfig.Config{}
	}
	return nil
}

// Lost returns the keys under which the running file reads a resource, and Next does not.
func (c FileChange) Lost(resource schema.GroupResource) []keyconfig.LostKey {
	if running := c.Running(); running != nil {
		return c.Next.Loses(running, resource)
	}
	return nil
}

// Reads reports whether Next reads what the servers read of a resource under a key, which may lack its provider.
func (c FileChange) Reads(resource schema.GroupResource, key keyconfig.Key) bool {
	return slices.ContainsFunc(c.Next.Readers(resource), key.MayBe) && c.lossOf(resource, key) == ""
}

func (c FileChange) lossOf(resource schema.GroupResource, key keyconfig.Key) keyconfig.Loss {
	for _, lost := range c.Lost(resource) {
		if key.MayBe(lost.Key) {
			return lost.Loss
		}
	}
	return ""
}

// unreadWriteOf returns a key that a server has encrypted with, and that Next lacks where it is needed.
func (c FileChange) unreadWriteOf(server apiservers.Server) (_ keyconfig.Key, found bool) {
	lacking := func(written, readers []keyconfig.Key) []keyconfig.Key {
		return slices.DeleteFunc(withoutIDs(written), func(key keyconfig.Key) bool {
			return key == keyconfig.Plaintext() || slices.ContainsFunc(readers, key.MayBe)
		})
	}
	keys := lacking(server.KeysWritten(), c.Next.AllKeys())
	for _, name := range server.EncryptedResources() {
		resource := schema.ParseGroupResource(name)
		written := server.Usage(apiservers.Writes, catalog.Resource{GVR: resource.WithVersion("")}, apiservers.Metrics{})
		keys = append(keys, lacking(written.Keys(1), c.Next.Readers(catalog.Store(resource)))...)
	}
	if len(keys) == 0 {
		return keyconfig.Key{}, false
	}
	return keys[0], true
}

// apiServers is 0 if unknown. One server that was reached may have peers, unless the Leases were seen.
func (c FileChange) apiServers() int {
	reached := len(c.State.Servers)
	switch {
	case len(c.State.Leases) > 0 || reached > 1:
		return max(len(c.State.Leases), reached)
	case c.Stored != nil:
		return c.Stored.Servers
	}
	return 0
}

// entries stand for all that either file covers. Those that match no resource are never written.
func (c FileChange) entries() []schema.GroupResource {
	return slices.DeleteFunc(c.Next.JointEntries(c.Running()), func(entry schema.GroupResource) bool {
		return slices.ContainsFunc(c.Unserved, func(u UnservedEntry) bool { return u.Entry == entry })
	})
}

func (c FileChange) sets() []etcd.ValueSet {
	if c.Stored == nil {
		return nil
	}
	return c.Stored.Sets
}

func (c FileChange) holds(resource schema.GroupResource) bool {
	return slices.ContainsFunc(c.sets(), func(set etcd.ValueSet) bool { return set.Resource == resource })
}

func (c FileChange) writeChanges() (changes []WriteChange) {
	if running := c.Running(); running != nil {
		for _, entry := range c.entries() {
			change := WriteChange{Resource: keyconfig.EntryName(entry), From: running.Readers(entry)[0], To: c.Next.Readers(entry)[0]}
			if change.From != change.To {
				changes = append(changes, change)
			}
		}
		return changes
	}
	for _, set := range c.sets() {
		change := WriteChange{Resource: set.Name(), From: withoutID(set.Key), To: c.Next.Readers(set.Resource)[0]}
		if change.From != change.To && !slices.Contains(changes, change) {
			changes = append(changes, change)
		}
	}
	return changes
}

func withoutID(key keyconfig.Key) keyconfig.Key {
	key.IDHash = ""
	return key
}
