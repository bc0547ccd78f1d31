package staleness

import (
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/controller/poller"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

// The rules do no I/O. Only a migration or a count makes an answer Current, and any change of the servers' keys or version ends that.

func (r *record) takeMigration(m *svmv1.StorageVersionMigration) {
	servers, err := assurance.ParseFingerprint(m.Status.ServerFingerprint)
	if err != nil || !migratedEverything(m) {
		return
	}
	resource := catalog.Store(m.Spec.Resource.GroupResource()).String()
	at := m.Status.CompletionTime.Time
	proved := Answer{State: Current, Assurance: m.Status.Assurance, AsOf: at, Proved: at}

	// A completion time is in whole seconds, so a migration wins over a count of the same second.
	before := r.Keys[resource]
	older := at.Before(before.Proved.Truncate(time.Second))
	alreadyTaken := at.Equal(before.Proved)
	if !older && !alreadyTaken {
		r.putKeys(resource, newKeyAnswer(proved, servers, before.Encrypted), at)
	}
	if proved.Assurance == svmv1.AssuranceVerified && m.Spec.Encryption != nil { // That count may have shown keys only.
		proved.Assurance = svmv1.AssuranceAgreed
	}
	if at.After(r.Versions[resource].Proved) && servers.Version != "" {
		put(r.Versions, resource, versionAnswer{Answer: proved, Hash: servers.Version})
	}
}

func (r *record) putKeys(resource string, answer keyAnswer, now time.Time) {
	answer.InUse = r.Keys[resource].InUse.after(answer.Servers.Key, now)
	put(r.Keys, resource, answer)
}

func migratedEverything(m *svmv1.StorageVersionMigration) bool {
	succeeded := m.Status.Phase == svmv1.PhaseSucceeded && m.Status.CompletionTime != nil
	return succeeded && !m.Spec.DryRun && len(m.Spec.Namespaces) == 0
}

func newKeyAnswer(answer Answer, servers assurance.Fingerprint, encrypted bool) keyAnswer {
	answer.Target = servers.Key.String()
	servers.Version = ""
	writesEncrypted := answer.Target != "" && servers.Key != keyconfig.Plaintext()
	return keyAnswer{Answer: answer, Servers: servers, Encrypted: encrypted || writesEncrypted}
}

func (r *record) takeKeyUsage(resource string, usage migrator.KeyUsage, now time.Time) {
	servers, err := assurance.ParseFingerprint(usage.ServerFingerprint)
	if err != nil || !usage.Encrypted {
		delete(r.Keys, resource)
		return
	}
	answer := Answer{State: Unknown, AsOf: now, Proved: now, Old: bounded(usage.OldKeys)}
	switch {
	case usage.Current:
		answer.State = Current
		answer.Assurance = svmv1.Assurance(usage.Assurance)
	case usage.Stale:
		answer.State = Stale
	}
	r.putKeys(resource, newKeyAnswer(answer, servers, true), now)
}

// takePoll is given the poll before, or nil, and the CRDs by name.
func (r *record) takePoll(earlier, now *poller.Result, crds map[string]*crdmodel.Definition) {
	for name, store := range now.Builtins {
		answer := r.Versions[name]
		moved := answer.Hash != store.StorageVersionHash
		if crds[name] == nil && moved && answer.predates(now.At) {
			put(r.Versions, name, answer.movedTo(store, now.At))
		}
	}
	if now.Servers != nil {
		var before apiservers.State
		if earlier != nil && earlier.Servers != nil {
			before = *earlier.Servers
		}
		r.takeServers(before, *now.Servers, now.At)
	}
	// A group whose discovery fails keeps its answers. A deleted CRD does not.
	gone := func(name string) bool {
		_, served := now.Builtins[name]
		return !served && crds[name] == nil && !crdmodel.IsBuiltIn(schema.ParseGroupResource(name).Group)
	}
	maps.DeleteFunc(r.Keys, func(name string, _ keyAnswer) bool { return gone(name) })
	maps.DeleteFunc(r.Versions, func(name string, _ versionAnswer) bool { return gone(name) })
}

// takeServers renews the key answer of each resource that has one, or that the servers are seen to encrypt.
func (r *record) takeServers(before, now apiservers.State, at time.Time) {
	seen := now.Encryption()
	for _, name := range sets.List(sets.KeySet(r.Keys).Insert(seen.Resources...)) {
		answer := r.Keys[name]
		if !answer.predates(at) {
			continue
		}
		answer.Encrypted = answer.Encrypted || seen.SharedCounters || slices.Contains(seen.Resources, name)
		resource := catalog.Resource{GVR: schema.ParseGroupResource(name).WithVersion("")}
		r.putKeys(name, answer.after(resource, before, now, at), at)
	}
}

// movedTo returns the answer for a store whose storage version is not the one that this answer is about.
func (a versionAnswer) movedTo(store catalog.Resource, now time.Time) versionAnswer {
	next := versionAnswer{Answer: Answer{State: Unknown, AsOf: now, Proved: a.Proved}, Hash: store.StorageVersionHash}
	if a.Hash == "" {
		return next
	}
	target := versionNamed(store, next.Hash)
	old := append(slices.Clone(a.Old), versionNamed(store, a.Hash))
	next.State = Stale
	next.Old = bounded(slices.DeleteFunc(old, func(name string) bool { return name == target }))
	return next
}

// versionNamed finds the version that a hash stands for, among those that Kubernetes has used. Otherwise it returns the hash.
func versionNamed(store catalog.Resource, hash string) string {
	for _, major := range []string{"v1", "v2"} {
		for _, stage := range []string{"", "alpha1", "alpha2", "alpha3", "beta1", "beta2", "beta3"} {
			if etcd.VersionHash(schema.GroupVersionKind{Group: store.GVR.Group, Version: major + stage, Kind: store.Kind}) == hash {
				return major + stage
			}
		}
	}
	return hash
}

// after returns the answer that follows a poll. It starts again if the servers' keys have changed.
// Unless it is still Current, it takes in the keys that their counters show.
func (a keyAnswer) after(resource catalog.Resource, before, now apiservers.State, at time.Time) keyAnswer {
	next := a
	if a.State == "" || !a.Servers.KeysHoldOn(now) {
		// Older keys may have been taken out of the file, after a migration that was not ours.
		next.Answer = Answer{State: Unknown, Proved: a.Proved}
		next.Servers = assurance.FingerprintOf(now)
		if a.Target != "" {
			next.Old = []string{a.Target}
		}
		// If only a KMS key ID has changed, the same provider still writes.
		key := a.Servers.Key
		if key.IDHash != "" && next.Servers.SameFiles(a.Servers) {
			key.IDHash = now.Encryption().KeyIDs[key.Name]
			next.Servers.Key = key
		}
	} else if a.State == Current {
		return a
	}
	written, read, fromStart := keysUsed(resource, before, now)
	if len(written) == 1 {
		next.Servers.Key = written[0]
	}
	if fromStart && len(read) > 0 { // A server reads every object when it starts.
		next.Old = nil
	}
	for _, key := range slices.Concat(read, written) {
		next.Old = append(slices.Clone(next.Old), key.String())
	}
	next.Target = next.Servers.Key.String()
	// The counters may give a key's name without its provider.
	isTarget := func(name string) bool { return name == next.Target || strings.HasSuffix(next.Target, ":"+name) }
	next.Old = bounded(slices.DeleteFunc(slices.Clone(next.Old), isTarget))
	if next.Target != "" && len(next.Old) > 0 {
		next.State = Stale
	}
	if next.AsOf.IsZero() || next.State != a.State {
		next.AsOf = at
	}
	return next
}

// keysUsed returns the keys that the servers used for a resource between two polls. It leaves out a server whose keys
// changed meanwhile, or whose counters name no resource. fromStart means that every server started after the first poll.
func keysUsed(resource catalog.Resource, before, now apiservers.State) (written, read []keyconfig.Key, fromStart bool) {
	writes := apiservers.Usage{}
	reads := apiservers.Usage{}
	fromStart = true
	for _, server := range now.Servers {
		var since apiservers.Metrics
		if at := slices.IndexFunc(before.Servers, func(s apiservers.Server) bool { return s.SameProcess(server.Metrics) }); at >= 0 {
			since = before.Servers[at].Metrics
			fromStart = false
		}
		if since.KeyGeneration() == server.KeyGeneration() && !server.SharedCounters() {
			writes.Add(server.Usage(apiservers.Writes, resource, since))
			reads.Add(server.Usage(apiservers.Reads, resource, since))
		}
	}
	return writes.Keys(1), reads.Keys(1), fromStart
}

// ofCRD goes by status.storedVersions, which is always at hand.
func (r *record) ofCRD(d *crdmodel.Definition, now time.Time) Answer {
	answer := Answer{State: Stale, AsOf: now, Target: d.Storage().Name, Old: bounded(d.OldStoredVersions())}
	if len(answer.Old) > 0 {
		return answer
	}
	answer.State = Current
	answer.Assurance = svmv1.AssuranceAssumed
	proved := r.Versions[d.Metadata.Name]
	if proved.State == Current && proved.Hash == etcd.VersionHash(d.Kind().WithVersion(answer.Target)) {
		answer.Assurance = proved.Assurance
		answer.AsOf = proved.AsOf
	}
	return answer
}

func (r *record) ofBuiltin(store catalog.Resource) Answer {
	recorded := r.Versions[store.String()]
	answer := recorded.Answer
	answer.Target = versionNamed(store, recorded.Hash)
	if answer.State == Unknown && store.GVR.Group == "" { // The core group has only ever had v1.
		answer.State = Current
		answer.Assurance = svmv1.AssuranceAssumed
	}
	return answer
}
