package assurance

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/safetext"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// decoderRelease is the Kubernetes release whose types decode stored values. A test compares it with the libraries'
// own constant, which is in a module that the engine does not link.
const decoderRelease = "1.37"

const (
	putSecretBack = "Put back the secret that the name stood for, and give a new secret a new name"
	decryptFirst  = "Keep their rule. To stop encrypting them, decrypt them first: deploy the rule with identity: {} before its keys, " +
		"run kubectl svm migrate --encryption-config, and only then take it out"
)

// Contents is the answer of inspect.
type Contents struct {
	// Verdict is Unsafe if some value cannot be read, and Unknown if the file's keys could not all be tried or nothing was found.
	Verdict verdict.Verdict
	// NotDecrypted qualifies Fine: no file was given, and nothing is wrong with what could be seen without one.
	NotDecrypted bool
	Summary      etcd.Summary
	// Keys are those that the values are encrypted under.
	Keys     []NeededKey
	Problems []ValueFinding
	// LeftBehind are a snapshot's earlier revisions that are in plain text or under another key than the resource's newest value.
	LeftBehind []etcd.ValueSet
}

// NeededKey is a key that values are stored under.
type NeededKey struct {
	keyconfig.Key
	KeyID     string
	Objects   int
	Resources []string
	// State is Readable if the file's key decrypts them all, or else NotTried, MissingKey or WrongKey.
	State etcd.State
}

// ValueFinding is a finding, with the stored values that it is about.
type ValueFinding struct {
	etcd.ValueSet
	// Finding is Unsafe if a server fails to read the values. One that is Fine is only a remark.
	Finding verdict.Finding
}

// Unreadable reports whether a server fails to read the values.
func (f ValueFinding) Unreadable() bool { return f.Finding.Verdict != verdict.Fine }

// JudgeContents says whether a server could read all that is stored. The summary was made with the file, which may be nil.
func JudgeContents(summary etcd.Summary, file *keyconfig.Config) Contents {
	contents := Contents{Verdict: verdict.Unknown, Summary: summary, Keys: neededKeys(summary), LeftBehind: leftBehind(summary)}
	for _, set := range summary.Sets {
		if found := judgeValues(set, file); found.Finding.Message != "" {
			contents.Problems = append(contents.Problems, found)
		}
	}
	notTried := hasState(summary.Sets, etcd.NotTried)
	switch {
	case slices.ContainsFunc(contents.Problems, ValueFinding.Unreadable):
		contents.Verdict = verdict.Unsafe
	case notTried && file == nil:
		contents.Verdict = verdict.Fine
		contents.NotDecrypted = true
	case !notTried && hasState(summary.Sets, etcd.Readable):
		contents.Verdict = verdict.Fine
	}
	return contents
}

func hasState(sets []etcd.ValueSet, state etcd.State) bool {
	return slices.ContainsFunc(sets, func(set etcd.ValueSet) bool { return set.State == state })
}

func neededKeys(summary etcd.Summary) (keys []NeededKey) {
	worst := []etcd.State{etcd.Readable, etcd.NotTried, etcd.WrongKey, etcd.MissingKey}
	for _, set := range summary.Sets {
		if set.Key == keyconfig.Plaintext() {
			continue
		}
		at := slices.IndexFunc(keys, func(k NeededKey) bool { return k.Key == set.Key })
		if at < 0 {
			at = len(keys)
			keys = append(keys, NeededKey{Key: set.Key, KeyID: set.KeyID, State: etcd.Readable})
		}
		key := &keys[at]
		key.Objects += set.Objects
		key.Resources = slices.Compact(append(key.Resources, set.Name()))
		if slices.Index(worst, set.State) > slices.Index(worst, key.State) {
			key.State = set.State
		}
	}
	slices.SortFunc(keys, func(a, b NeededKey) int { return keyconfig.Compare(a.Key, b.Key) })
	return keys
}

// Intact reports whether the values can be read as they are, or with a key that the file has. Nobody should delete those.
func (f ValueFinding) Intact() bool {
	lacksKey := f.State == etcd.MissingKey || f.State == etcd.WrongKey
	return !f.Unreadable() || lacksKey && !f.Undecryptable
}

// judgeValues returns a finding without a message if there is nothing to say about the values.
func judgeValues(set etcd.ValueSet, file *keyconfig.Config) ValueFinding {
	finding := verdict.Finding{Verdict: verdict.Unsafe, Kind: KindWouldBeUnreadable, Objects: set.Objects}
	what := fmt.Sprintf("%s: %s", set.Name(), safetext.Counted(set.Objects, "value"))
	switch set.State {
	case etcd.MissingKey:
		finding.Message, finding.Remedy.Action = missingKey(what, set.Class, file)
	case etcd.WrongKey:
		finding.Message = fmt.Sprintf("%s under %s, which the file's key of that name does not decrypt", what, set.Key)
		finding.Remedy.Action = wrongKeyRemedy(set.Key)
	case etcd.Damaged:
		finding.Message = what + " that cannot be decoded"
		finding.Remedy.Action = "Look for an intact copy in a backup"
	case etcd.RemovedVersion:
		finding.Message = fmt.Sprintf("%s in %s, which Kubernetes %s cannot decode", what, set.APIVersion, decoderRelease)
		finding.Remedy.Action = "On a release that still reads them, migrate them to a newer version. " +
			"Where it has none, export and delete them before you upgrade"
	case etcd.VersionNotInCRD:
		finding.Message = fmt.Sprintf("%s in %s, which the CRD does not have", what, set.APIVersion)
		finding.Remedy.Action = "Put that version back into the CRD, and then migrate " + set.Name()
	case etcd.Abandoned:
		finding = verdict.Finding{Verdict: verdict.Fine}
		finding.Message = fmt.Sprintf("%s in %s that Kubernetes %s does not read: it has no such resource, and no CRD defines one",
			what, cmp.Or(set.APIVersion, "no known format"), decoderRelease)
	case etcd.Readable, etcd.NotTried:
		finding = verdict.Finding{Verdict: verdict.Fine}
		if set.Exposed {
			finding.Message = what + " in plaintext, although the file encrypts them"
			finding.Remedy.Action = "Run kubectl svm migrate --encryption-config with the servers' file"
		}
	default:
		finding.Message = fmt.Sprintf("%s in the state %q", what, set.State)
	}
	found := ValueFinding{ValueSet: set, Finding: finding}
	if found.Unreadable() && found.Intact() && set.Key != keyconfig.Plaintext() {
		found.Finding.Message += ". " + whereTheKeyIs(set.Class, file)
	}
	if Shadowed(set.Class, file) {
		found.Finding.Remedy.Action = "Rewrite the values that only the present order reads, and then swap the two secrets"
	}
	return found
}

func whereTheKeyIs(class etcd.Class, file *keyconfig.Config) string {
	switch {
	case class.Found.Untried:
		return cmp.Or(class.Found.In, "The file") + " has a key of that name, which could not be tried"
	case Shadowed(class, file):
		return "They are not lost: they are under a later secret of that name, and an earlier one turns them into garbage"
	case class.Found.In != "":
		return "They are not lost: " + class.Found.In + " has their key"
	}
	return "They are not lost: the file has their secret in another rule, or under another name"
}

// Shadowed reports whether values are under one of two aescbc secrets of one name, and the other takes them first.
// aescbc does not authenticate, so one value in 256 passes its padding check under a wrong secret.
func Shadowed(class etcd.Class, file *keyconfig.Config) bool {
	hasTheirSecret := func(key *keyconfig.RuleKey) bool {
		return key.Key == class.Key && key.SecretHash == class.Found.SecretHash
	}
	return class.State == etcd.WrongKey && class.Found.SecretHash != "" && slices.ContainsFunc(file.RuleKeys(class.Resource), hasTheirSecret)
}

func leftBehind(summary etcd.Summary) []etcd.ValueSet {
	newest := map[schema.GroupResource]etcd.ValueSet{}
	for _, set := range slices.Concat(summary.Sets, summary.Earlier) {
		if set.Newest > newest[set.Resource].Newest {
			newest[set.Resource] = set
		}
	}
	return slices.DeleteFunc(slices.Clone(summary.Earlier), func(set etcd.ValueSet) bool { return set.Key == newest[set.Resource].Key })
}

func wrongKeyRemedy(key keyconfig.Key) string {
	switch key.Provider {
	case keyconfig.KMS:
		return "Restore that key in the KMS, and the plugin's access to it"
	case keyconfig.AESGCM:
		return putSecretBack + ". aesgcm also fails for a value that was moved to another etcd key"
	default:
		return putSecretBack
	}
}

func missingKey(what string, class etcd.Class, file *keyconfig.Config) (message, advice string) {
	switch {
	case class.Key == keyconfig.Plaintext():
		return what + " in plaintext, and their rule has no identity provider to read them", keepKey(class.Key)
	case !file.Covers(class.Resource):
		return fmt.Sprintf("%s under %s, and the file has no rule for them", what, class.Key), decryptFirst
	}
	return fmt.Sprintf("%s under %s, which their rule lacks", what, class.Key), keepKey(class.Key)
}

func keepKey(key keyconfig.Key) string {
	key = withoutID(key)
	if key == keyconfig.Plaintext() {
		return "Add identity: {} as the last provider of that rule, and take it out after a migration"
	}
	return fmt.Sprintf("Put %s back into that rule, and keep it until kubectl svm verify says that it can go", key)
}
