package assurance

import (
	"maps"
	"slices"
	"strings"

	"github.com/svm-controller/svm-controller/internal/apiservers"
	"github.com/svm-controller/svm-controller/internal/encryption"
	"github.com/svm-controller/svm-controller/internal/storage"
)

const checkEverything = "Use --encryption-config to check all that a key covers."

// Scope is what verify is asked about.
type Scope struct {
	Subjects []Subject
	// File is set when the question is about a whole EncryptionConfiguration.
	// Unreachable then describes what it covers beyond the Subjects.
	File        *encryption.Config
	Unreachable []string
}

// AboutKeys reports whether a key is to be dropped, and not only a version.
func (s Scope) AboutKeys() bool {
	return s.File != nil || slices.ContainsFunc(s.Subjects, func(s Subject) bool { return s.Expect.HasKey() })
}

// Inventory is the evidence for verify: what is stored, and the servers' state before and after it was counted.
type Inventory struct {
	Scope
	Before, After apiservers.State
	Resources     []Counted
	// FromEtcd means that etcd was given. If it is not usable, EtcdErr says why and nothing was counted.
	FromEtcd bool
	EtcdErr  error
	// Elsewhere has the etcd keys of the encrypted values outside the Resources, as far as ElsewhereErr let them be read.
	Elsewhere    map[encryption.Key][]string
	ElsewhereErr error
}

// Counted is one resource's count against its Target, as far as Err let it get.
type Counted struct {
	Observation
	Count storage.Count
	Err   error
}

// Report says whether anything still needs an old key or version.
func (in Inventory) Report() Report {
	r := Report{Judgement: Judgement{Verdict: Safe}, FromEtcd: in.FromEtcd}
	if in.EtcdErr != nil {
		r.lowerf(Unknown, "%v", in.EtcdErr)
		return r
	}
	for _, counted := range in.Resources {
		r.Resources = append(r.Resources, in.judgeCount(&r, counted))
	}
	for i, counted := range in.Resources {
		if counted.Expect.HasKey() && !in.After.NoMetrics {
			in.judgeWriters(&r, &r.Resources[i].Judgement, counted.Subject)
		}
		r.lower(r.Resources[i].Verdict)
	}
	in.judgeServers(&r)
	if in.FromEtcd {
		in.judgeRestOfEtcd(&r)
	} else {
		in.judgeUnlisted(&r)
	}
	return r
}

// judgeCount wants every object of a resource to be seen on the target.
func (in Inventory) judgeCount(r *Report, c Counted) Finding {
	count := c.Count
	f := Finding{Resource: c.Resource.String(), Judgement: Judgement{Verdict: Safe}, Count: count, Stored: storedForms(count, c.Target())}
	if differ := c.versionsDiffer(); differ != "" && in.FromEtcd {
		f.lowerf(Unsafe, "%s", differ)
	}
	if c.Err != nil {
		f.lowerf(Unknown, "%v", c.Err)
	}
	if count.Stale > 0 {
		f.lowerf(Unsafe, "stale objects: %d of %d", count.Stale, count.Objects)
	}
	if count.Undecided > 0 {
		f.lowerf(Unknown, "undecided objects: %d of %d: %s", count.Undecided, count.Objects, count.Doubt)
	}
	switch {
	case count.VersionUnseen > 0 && !c.Expect.HasKey():
		f.lowerf(Unknown, "the stored version of %d objects cannot be seen: they are encrypted, or the storage version is not served", count.VersionUnseen)
	case count.VersionUnseen > 0 && in.FromEtcd:
		r.warnf("Encryption hides storage versions, so for encrypted objects this verdict is about keys only.")
	}
	return f
}

// judgeServers wants all live servers to be seen, unchanged, from before the count to after it.
func (in Inventory) judgeServers(r *Report) {
	r.APIServers = len(in.After.Servers)
	before := fingerprintOf(in.Before)
	switch moved := before.MovedTo(fingerprintOf(in.After)); {
	case in.After.Gap != "":
		r.lowerf(Unknown, "the API servers could not be checked: %s", in.After.Gap)
	case moved != "":
		r.lowerf(Unknown, "during the count, %s", moved)
	case in.Before.NoMetrics || before.processesChanged(in.After):
		r.lowerf(Unknown, "during the count, an API server started or stopped")
	}
}

// judgeRestOfEtcd wants no value outside the counted resources to be under an old key.
func (in Inventory) judgeRestOfEtcd(r *Report) {
	if in.ElsewhereErr != nil {
		r.lowerf(Unknown, "the rest of etcd could not be searched: %v", in.ElsewhereErr)
	}
	var allowed []encryption.Key
	if in.File == nil {
		for _, subject := range in.Subjects {
			allowed = append(allowed, subject.Expect.Key())
		}
	} else if len(in.Unreachable) > 0 {
		allowed = in.File.WriteKeys()
	}
	for _, key := range slices.SortedFunc(maps.Keys(in.Elsewhere), encryption.Compare) {
		switch paths := in.Elsewhere[key]; {
		case slices.ContainsFunc(allowed, func(want encryption.Key) bool { return key.Is(withCurrentID(want, in.After)) }):
		case in.File != nil:
			r.lowerf(Unsafe, "other values in etcd are under %s: %d", key, len(paths))
			r.StalePaths = append(r.StalePaths, paths...)
		default:
			r.warnf("Not covered by this verdict: %d other values in etcd are under %s, such as %s. %s", len(paths), key, paths[0], checkEverything)
		}
	}
}

// judgeUnlisted names what a count through the API has left out.
func (in Inventory) judgeUnlisted(r *Report) {
	if len(in.Unreachable) > 0 {
		r.lowerf(Unknown, "only --etcd-servers can check %s", strings.Join(in.Unreachable, "; "))
	}
	others := slices.DeleteFunc(in.After.Encryption().Resources, func(name string) bool {
		return slices.ContainsFunc(in.Subjects, func(s Subject) bool { return slices.Contains(apiservers.Labels(s.Resource), name) })
	})
	if len(others) > 0 && in.File == nil {
		r.warnf("Not covered by this verdict: the API servers also encrypt %s. %s", strings.Join(others, ", "), checkEverything)
	} else if len(others) > 0 && len(in.Unreachable) == 0 {
		r.warnf("The API servers have also encrypted %s, which the API does not serve now. Only --etcd-servers can check what is left.", strings.Join(others, ", "))
	}
}
