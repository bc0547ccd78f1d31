package staleness

import (
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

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
	if err != nil || m.Status.Phase != svmv1.PhaseSucceeded || m.Spec.DryRun || len(m.Spec.Namespaces) > 0 || m.Status.CompletionTime == nil {
		return
	}
	resource, at := catalog.Store(m.Spec.Resource.GroupResource()).String(), m.Status.CompletionTime.Time
	proved := Answer{State: Current, Assurance: m.Status.Assurance, AsOf: at, Proved: at}
	if before := r.Keys[resource]; !at.Before(before.Proved.Truncate(time.Second)) && !at.Equal(before.Proved) {
		put(r.Keys, resource, newKeyAnswer(proved, servers, before.Encrypted))
	}
	if proved.Assurance == svmv1.AssuranceVerified && m.Spec.Encryption != nil { // That count may have shown keys only.
		proved.Assurance = svmv1.AssuranceAgreed
	}
	if at.After(r.Versions[resource].Proved) && servers.Version != "" {
		put(r.Versions, resource, versionAnswer{proved, servers.Version})
	}
}

func newKeyAnswer(a Answer, servers assurance.Fingerprint, encrypted bool) keyAnswer {
	a.Target, servers.Version = servers.Key.String(), ""
	return keyAnswer{a, servers, encrypted || a.Target != "" && servers.Key != keyconfig.Plaintext()}
}

func (r *record) takeKeyUsage(resource string, usage migrator.KeyUsage, now time.Time) {
	servers, err := assurance.ParseFingerprint(usage.ServerFingerprint)
	if err != nil || !usage.Encrypted {
		delete(r.Keys, resource)
		return
	}
	a := Answer{State: Unknown, AsOf: now, Proved: now, Old: bounded(usage.OldKeys)}
	if usage.Current {
		a.State, a.Assurance = Current, svmv1.Assurance(usage.Assurance)
	} else if usage.Stale {
		a.State = Stale
	}
	put(r.Keys, resource, newKeyAnswer(a, servers, true))
}

// takePoll is given the poll before, or nil, and the names of the CRDs.
func (r *record) takePoll(earlier, now *poller.Result, crds map[string]*crdmodel.Definition) {
	for name, store := range now.Builtins {
		if a := r.Versions[name]; crds[name] == nil && a.Hash != store.StorageVersionHash && now.At.After(a.Proved.Add(time.Second)) {
			put(r.Versions, name, a.movedTo(store, now.At))
		}
	}
	if now.Servers != nil {
		var before apiservers.State
		if earlier != nil && earlier.Servers != nil {
			before = *earlier.Servers
		}
		seen := now.Servers.Encryption()
		for _, name := range slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Clone(seen.Resources), maps.Keys(r.Keys))))) {
			if a := r.Keys[name]; now.At.After(a.Proved.Add(time.Second)) {
				a.Encrypted = a.Encrypted || seen.SharedCounters || slices.Contains(seen.Resources, name)
				put(r.Keys, name, a.after(catalog.Resource{GVR: schema.ParseGroupResource(name).WithVersion("")}, before, *now.Servers, now.At))
			}
		}
	}
	// A group whose discovery fails keeps its answers. A deleted CRD does not.
	gone := func(name string) bool {
		_, served := now.Builtins[name]
		return !served && crds[name] == nil && !crdmodel.IsBuiltIn(schema.ParseGroupResource(name).Group)
	}
	maps.DeleteFunc(r.Keys, func(name string, _ keyAnswer) bool { return gone(name) })
	maps.DeleteFunc(r.Versions, func(name string, _ versionAnswer) bool { return gone(name) })
}

func (a versionAnswer) movedTo(store catalog.Resource, now time.Time) versionAnswer {
	next := versionAnswer{Answer{State: Unknown, AsOf: now, Proved: a.Proved}, store.StorageVersionHash}
	if a.Hash != "" {
		next.State = Stale
		next.Old = bounded(slices.DeleteFunc(append(slices.Clone(a.Old), versionNamed(store, a.Hash)), func(name string) bool { return name == versionNamed(store, next.Hash) }))
	}
	return next
}

// versionNamed finds the version that a hash stands for, among those that Kubernetes has used. Otherwise it returns the hash.
func versionNamed(store catalog.Resource, hash string) string {
	for _, major := range []string{"v1", "v2"} {
		for stage := range strings.SplitSeq(",alpha1,alpha2,alpha3,beta1,beta2,beta3", ",") {
			if etcd.VersionHash(schema.GroupVersionKind{Group: store.GVR.Group, Version: major + stage, Kind: store.Kind}) == hash {
				return major + stage
			}
		}
	}
	return hash
}

// after holds an answer against the servers, and adds what their counters show to one that is not Current.
func (a keyAnswer) after(resource catalog.Resource, before, now apiservers.State, at time.Time) keyAnswer {
	next := a
	if a.State == "" || !a.Servers.KeysHoldOn(now) {
		// Older keys may have been taken out of the file, after a migration that was not ours.
		next.Answer, next.Servers = Answer{State: Unknown, Proved: a.Proved}, assurance.FingerprintOf(now)
		if a.Target != "" {
			next.Old = []string{a.Target}
		}
		if key := a.Servers.Key; key.IDHash != "" && next.Servers.SameFiles(a.Servers) {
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
	next.Old = bounded(slices.DeleteFunc(slices.Clone(next.Old), func(name string) bool { return name == next.Target || strings.HasSuffix(next.Target, ":"+name) }))
	if next.Target != "" && len(next.Old) > 0 {
		next.State = Stale
	}
	if next.AsOf.IsZero() || next.State != a.State {
		next.AsOf = at
	}
	return next
}

// keysUsed leaves out what a server may have done under other keys than it has now. fromStart means that all have started since before.
func keysUsed(resource catalog.Resource, before, now apiservers.State) (written, read []keyconfig.Key, fromStart bool) {
	writes, reads, fromStart := apiservers.Usage{}, apiservers.Usage{}, true
	for _, server := range now.Servers {
		var since apiservers.Metrics
		if at := slices.IndexFunc(before.Servers, func(s apiservers.Server) bool { return s.SameProcess(server.Metrics) }); at >= 0 {
			since, fromStart = before.Servers[at].Metrics, false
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
	a := Answer{State: Stale, AsOf: now, Target: d.Storage().Name, Old: bounded(d.OldStoredVersions())}
	if len(a.Old) == 0 {
		a.State, a.Assurance = Current, svmv1.AssuranceAssumed
		if proved := r.Versions[d.Metadata.Name]; proved.State == Current && proved.Hash == etcd.VersionHash(d.Kind().WithVersion(a.Target)) {
			a.Assurance, a.AsOf = proved.Assurance, proved.AsOf
		}
	}
	return a
}

func (r *record) ofBuiltin(store catalog.Resource) Answer {
	a := r.Versions[store.String()].Answer
	if a.Target = versionNamed(store, r.Versions[store.String()].Hash); a.State == Unknown && store.GVR.Group == "" { // It has only ever had v1.
		a.State, a.Assurance = Current, svmv1.AssuranceAssumed
	}
	return a
}
