package assurance

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/component-base/version"

	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// Readability is the verdict of inspect.
type Readability string

// The verdicts.
const (
	// AllReadable means that every value was decrypted and decoded.
	AllReadable Readability = "Readable"
	// NotDecrypted means that no file was given, and that nothing is wrong with what could be seen.
	NotDecrypted Readability = "NotDecrypted"
	// NotAllTried means that the file's keys could not all be tried, or that nothing was found.
	NotAllTried Readability = "Unknown"
	// Unreadable means that some value cannot be read.
	Unreadable Readability = "Unreadable"
)

const (
	putSecretBack = "Put back the secret that the name stood for, and give a new secret a new name"
	decryptFirst  = "Keep their rule. To stop encrypting them, decrypt them first: deploy the rule with identity: {} before its keys, " +
		"run kubectl svm migrate --encryption-config, and only then take it out"
)

// Contents is the answer of inspect.
type Contents struct {
	Verdict Readability
	Summary etcd.Summary
	// Keys are those that the values are encrypted under.
	Keys     []NeededKey
	Problems []Problem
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

// Problem is about the values of one class.
type Problem struct {
	etcd.ValueSet
	// Fatal means that a server fails to read them.
	Fatal           bool
	Message, Advice string
}

// JudgeContents says whether a server could read all that is stored. The summary was made with the file, which may be nil.
func JudgeContents(summary etcd.Summary, file *keyconfig.Config) Contents {
	c := Contents{Verdict: NotAllTried, Summary: summary, Keys: neededKeys(summary)}
	for _, set := range summary.Sets {
		if problem := problemOf(set, file); problem.Message != "" {
			c.Problems = append(c.Problems, problem)
		}
	}
	notTried := slices.ContainsFunc(summary.Sets, func(t etcd.ValueSet) bool { return t.State == etcd.NotTried })
	switch {
	case slices.ContainsFunc(c.Problems, func(p Problem) bool { return p.Fatal }):
		c.Verdict = Unreadable
	case notTried && file == nil:
		c.Verdict = NotDecrypted
	case !notTried && slices.ContainsFunc(summary.Sets, func(t etcd.ValueSet) bool { return t.State == etcd.Readable }):
		c.Verdict = AllReadable
	}
	return c
}

func neededKeys(summary etcd.Summary) (keys []NeededKey) {
	worst := []etcd.State{etcd.Readable, etcd.NotTried, etcd.WrongKey, etcd.MissingKey}
	for _, set := range summary.Sets {
		if set.Key == keyconfig.Plaintext() {
			continue
		}
		at := slices.IndexFunc(keys, func(k NeededKey) bool { return k.Key == set.Key })
		if at < 0 {
			at, keys = len(keys), append(keys, NeededKey{Key: set.Key, KeyID: set.KeyID, State: etcd.Readable})
		}
		key := &keys[at]
		key.Objects, key.Resources = key.Objects+set.Objects, slices.Compact(append(key.Resources, set.Name()))
		if slices.Index(worst, set.State) > slices.Index(worst, key.State) {
			key.State = set.State
		}
	}
	slices.SortFunc(keys, func(a, b NeededKey) int { return keyconfig.Compare(a.Key, b.Key) })
	return keys
}

// Intact reports whether the values can be read as they are, or with a key that the file has. Nobody should delete those.
func (p Problem) Intact() bool {
	byKey := p.State == etcd.MissingKey || p.State == etcd.WrongKey
	return !p.Fatal || byKey && !p.Undecryptable
}

func problemOf(t etcd.ValueSet, file *keyconfig.Config) Problem {
	p := Problem{ValueSet: t, Fatal: true}
	what := fmt.Sprintf("%s: %s", t.Name(), counted(t.Objects, "value"))
	switch t.State {
	case etcd.MissingKey:
		p.Message, p.Advice = missingKey(what, t.Class, file)
	case etcd.WrongKey:
		p.Message = fmt.Sprintf("%s under %s, which the file's key of that name does not decrypt", what, t.Key)
		p.Advice = putSecretBack
		switch t.Key.Provider {
		case keyconfig.KMS:
			p.Advice = "Restore that key in the KMS, and the plugin's access to it"
		case keyconfig.AESGCM:
			p.Advice += ". aesgcm also fails for a value that was moved to another etcd key"
		}
	case etcd.Damaged:
		p.Message, p.Advice = what+" that cannot be decoded", "Look for an intact copy in a backup"
	case etcd.RemovedVersion:
		p.Message = fmt.Sprintf("%s in %s, which Kubernetes %s cannot decode", what, t.APIVersion, version.DefaultKubeBinaryVersion)
		p.Advice = "On a release that still reads them, migrate them to a newer version. Where it has none, export and delete them before you upgrade"
	case etcd.VersionNotInCRD:
		p.Message = fmt.Sprintf("%s in %s, which the CRD does not have", what, t.APIVersion)
		p.Advice = "Put that version back into the CRD, and then migrate " + t.Name()
	case etcd.Abandoned:
		p.Fatal = false
		p.Message = fmt.Sprintf("%s in %s that Kubernetes %s does not read: it has no such resource, and no CRD defines one",
			what, cmp.Or(t.APIVersion, "no known format"), version.DefaultKubeBinaryVersion)
	case etcd.Readable, etcd.NotTried:
		if p.Fatal = false; t.Exposed {
			p.Message, p.Advice = what+" in plaintext, although the file encrypts them", "Run kubectl svm migrate --encryption-config with the servers' file"
		}
	default:
		p.Message = fmt.Sprintf("%s in the state %q", what, t.State)
	}
	if p.Fatal && p.Intact() && t.Key != keyconfig.Plaintext() {
		p.Message += ". They are not lost: the file may have their secret in another rule, at a later place or under another name"
	}
	return p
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
	if key.IDHash = ""; key == keyconfig.Plaintext() {
		return "Add identity: {} as the last provider of that rule, and take it out after a migration"
	}
	return fmt.Sprintf("Keep %s in that rule until kubectl svm verify says that it can go", key)
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
