package assurance

import (
	"fmt"
	"maps"
	"slices"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// The kinds of finding about a migration's evidence.
const (
	// KindServersUnchecked means that not every live API server was seen to write the target.
	KindServersUnchecked verdict.Kind = "ServersUnchecked"
	// KindNotVerified means that the user asked for a count, and that it was not made or left doubt.
	KindNotVerified verdict.Kind = "NotVerified"
)

// Gate lets through what a migration's least assurance allows.
func Gate(least Level) verdict.Gate {
	if least == Assumed {
		return verdict.Gate{Allowed: []verdict.Kind{KindServersUnchecked, apiservers.KindListsUnproven}}
	}
	return verdict.Gate{}
}

func allowedByAssumed(finding verdict.Finding) verdict.Finding {
	finding.Remedy.Override = "spec.minAssurance: Assumed"
	return finding
}

func unchecked(why, action string) verdict.Finding {
	return allowedByAssumed(verdict.Finding{
		Verdict: verdict.Unknown,
		Kind:    KindServersUnchecked,
		Message: "the API servers could not be checked: " + why,
		Remedy:  verdict.Remedy{Action: action},
	})
}

// LastingObstacles returns what no wait for the servers would end.
func (o Observation) LastingObstacles() []verdict.Finding {
	// An old server that has encrypted nothing yet looks like one without a file. That doubt
	// counts only once a probe has seen a server write an object under another key.
	seenWithOtherKey := !o.NoObjects && o.WriteKeys != nil && o.expectedKeyNotWritten() != ""
	return slices.DeleteFunc(o.CannotWriteExpectedKey(o.State), func(finding verdict.Finding) bool {
		return finding.Verdict == verdict.Unknown && !seenWithOtherKey
	})
}

// BeforeWriting returns what is known, before the first write, against a migration's success.
func (o Observation) BeforeWriting(lists verdict.Finding) []verdict.Finding {
	var findings []verdict.Finding
	// A list that merely could not be checked is left to the end: an object that cannot be read
	// spoils the check, and the migration must still reach the others and name that one.
	if lists.Kind == apiservers.KindCacheDiffers {
		findings = append(findings, lists)
	}
	// Likewise, a migration that can write no object does no harm, and names each that is refused.
	if o.State.Gap != "" || !o.NothingWritable {
		findings = append(findings, o.serversInDoubt())
	}
	return findings
}

// BeforeSuccess returns what stands against calling a migration a success, and so against a trim.
func (c Conclusion) BeforeSuccess(least Level) []verdict.Finding {
	if c.Level == Agreed && !c.Level.Reaches(least) {
		return []verdict.Finding{{Verdict: verdict.Unknown, Kind: KindNotVerified, Message: c.Reason}}
	}
	return []verdict.Finding{c.Doubt}
}

// serversInDoubt is Fine if every live server is seen to write the target.
func (o Observation) serversInDoubt() verdict.Finding {
	expect := o.Expect
	keyKnown := o.WriteKey() != keyconfig.Key{}
	configLoaded := expect.Hash() != "" && serversWithHash(o.State, expect.Hash()) == len(o.State.Servers)
	keyNeeded := !o.State.SameKeys() || expect.HasKey() && !configLoaded
	switch {
	case o.State.Gap != "":
		return unchecked(o.State.Gap, o.State.GapRemedy())
	case keyNeeded && !keyKnown && !o.emptyAndNoTypo():
		why := o.WhyWriteKeyUnknown()
		if expect.HasKey() {
			why = fmt.Sprintf("they cannot be shown to write %s: %s", expect, why)
		}
		return unchecked(why, "")
	case !expect.HasKey() && expect.Hash() != "" && !configLoaded:
		return unchecked("they show no hash of their encryption configuration, as before Kubernetes 1.34", "Name the key with spec.encryption.keyName instead")
	}
	return verdict.Finding{Verdict: verdict.Fine}
}

// emptyAndNoTypo excuses an empty resource from showing its write key, since nothing is stored under
// any. A key that the user has typed must still be one that the servers know.
func (o Observation) emptyAndNoTypo() bool {
	if !o.NoObjects {
		return false
	}
	want := o.Expect.Key()
	if !o.Expect.HasKey() || o.Expect.Hash() != "" || want == keyconfig.Plaintext() {
		return true
	}
	return !slices.ContainsFunc(o.State.Servers, func(server apiservers.Server) bool {
		if want.IDHash != "" {
			return !hasKeyID(server, want.IDHash)
		}
		written := slices.ContainsFunc(server.KeysWritten(), func(key keyconfig.Key) bool { return key.MayBe(want) })
		return !written && server.KeyIDs()[want.Name] == ""
	})
}

// hasKeyID reports whether one of a server's KMS plugins is on the key ID with this hash.
func hasKeyID(server apiservers.Server, idHash string) bool {
	return slices.Contains(slices.Collect(maps.Values(server.KeyIDs())), idHash)
}

// KeyUsedSince returns the one key that the servers have written the resource with since an earlier state or, if
// they wrote nothing, read it with. After a migration that is the key that its objects are under. Otherwise it is zero.
func (o Observation) KeyUsedSince(earlier apiservers.State) keyconfig.Key {
	if o.State.Encryption().SharedCounters {
		return keyconfig.Key{}
	}
	used := func(direction apiservers.Direction) []keyconfig.Key {
		usage := apiservers.Usage{}
		for _, server := range o.State.Servers {
			var since apiservers.Metrics
			at := slices.IndexFunc(earlier.Servers, func(s apiservers.Server) bool { return s.Started == server.Started })
			if at >= 0 {
				since = earlier.Servers[at].Metrics
			}
			usage.Add(server.Usage(direction, o.Resource, since))
		}
		return usage.Keys(1)
	}
	keys := used(apiservers.Writes)
	if len(keys) == 0 {
		keys = used(apiservers.Reads)
	}
	if len(keys) != 1 {
		return keyconfig.Key{}
	}
	return keys[0]
}
