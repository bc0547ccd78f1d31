package inspect

import (
	"slices"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/keys/verify"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// The values of Output.Verdict.
const (
	allReadable  = "Readable"
	notDecrypted = "NotDecrypted"
	unreadable   = "Unreadable"
	notAllTried  = "Unknown"
)

// Output is what the command prints.
type Output struct {
	Verdict  string      `json:"verdict"`
	Objects  int         `json:"objects"`
	Stored   []stored    `json:"stored"`
	Keys     []neededKey `json:"keys"`
	Problems []Problem   `json:"problems,omitempty"`
	// Found has the keys that the first file lacks, and another has.
	Found []foundKey `json:"found,omitempty"`
	// Earlier counts a snapshot's replaced and deleted revisions that are in plain text or under an old key.
	Earlier []earlier `json:"earlierRevisions,omitempty"`
	// Undecryptable has the etcd keys of the values that no key of any file decrypts.
	Undecryptable []string `json:"undecryptable,omitempty"`
	// Merged is the file that was written.
	Merged string `json:"merged,omitempty"`
	// Rewrites are to be run before NextCommand, and Deletions only if the key is gone for good.
	Rewrites    []valueCommand `json:"rewrites,omitempty"`
	NextCommand string         `json:"nextCommand,omitempty"`
	Deletions   []valueCommand `json:"deletions,omitempty"`
	Warnings    []string       `json:"warnings,omitempty"`

	ofSnapshot, deletesThroughAPI bool
}

type foundKey struct {
	key
	File    string `json:"file"`
	Objects int    `json:"objects"`
	// NotTried means that the file has a key of that name, whose secret is blanked or whose KMS plugin was not called.
	NotTried bool `json:"notTried,omitempty"`
}

type earlier struct {
	Resource string `json:"resource"`
	key
	Revisions int `json:"revisions"`
}

type key struct {
	Provider string `json:"provider"`
	Name     string `json:"name,omitempty"`
	KeyID    string `json:"keyID,omitempty"`
}

func newKey(k keyconfig.Key, id string) key {
	return key{Provider: k.Provider, Name: k.Name, KeyID: id}
}

func (k key) String() string {
	text := keyconfig.Key{Provider: k.Provider, Name: k.Name}.String()
	if k.KeyID != "" {
		text += " (key ID " + k.KeyID + ")"
	}
	return text
}

type stored struct {
	Resource string `json:"resource"`
	key
	APIVersion string `json:"apiVersion,omitempty"`
	Objects    int    `json:"objects"`
	State      string `json:"state"`
	// Exposed is plaintext of a resource that the file encrypts.
	Exposed bool `json:"exposed,omitempty"`
}

func newStored(set etcd.ValueSet) stored {
	return stored{
		Resource:   set.Name(),
		key:        newKey(set.Key, set.KeyID),
		APIVersion: set.APIVersion,
		Objects:    set.Objects,
		State:      string(set.State),
		Exposed:    set.Exposed,
	}
}

type neededKey struct {
	key
	Objects   int      `json:"objects"`
	Resources []string `json:"resources"`
	State     string   `json:"state"`
}

// Problem is about the values of one resource that are in one form. check prints them too.
type Problem struct {
	stored
	Unreadable bool   `json:"unreadable"`
	Message    string `json:"message"`
	Advice     string `json:"advice,omitempty"`
	// Paths are the values' etcd keys. Those of values that are intact stand apart, so that no script deletes them.
	Paths       []string `json:"paths"`
	IntactPaths []string `json:"intactPaths,omitempty"`
}

// NewProblems returns the output for findings about stored values.
func NewProblems(findings []assurance.ValueFinding) (problems []Problem) {
	for _, found := range findings {
		problem := Problem{
			stored:     newStored(found.ValueSet),
			Unreadable: found.Unreadable(),
			Message:    found.Finding.Message,
			Advice:     found.Finding.Remedy.Action,
			Paths:      found.Paths,
		}
		if found.Intact() {
			problem.Paths = []string{}
			problem.IntactPaths = found.Paths
		}
		problems = append(problems, problem)
	}
	return problems
}

// NewOutput returns the output for an inspection.
func NewOutput(result verify.Inspection) Output {
	out := Output{
		Verdict:  verdictWord(result.Contents),
		Stored:   []stored{},
		Keys:     []neededKey{},
		Problems: NewProblems(result.Problems),
		Warnings: result.Warnings,
	}
	for _, set := range result.Summary.Sets {
		out.Objects += set.Objects
		out.addStored(newStored(set))
		if set.Undecryptable {
			out.Undecryptable = append(out.Undecryptable, set.Paths...)
		}
	}
	for _, set := range result.Elsewhere {
		found := foundKey{key: newKey(set.Key, set.KeyID), File: set.Found.In, NotTried: set.Found.Untried}
		at := slices.IndexFunc(out.Found, func(other foundKey) bool { return other.key == found.key && other.File == found.File })
		if at < 0 {
			at = len(out.Found)
			out.Found = append(out.Found, found)
		}
		out.Found[at].Objects += set.Objects
	}
	for _, set := range result.LeftBehind {
		out.Earlier = append(out.Earlier, earlier{Resource: set.Name(), key: newKey(set.Key, set.KeyID), Revisions: set.Objects})
	}
	for _, needed := range result.Keys {
		out.Keys = append(out.Keys, neededKey{
			key:       newKey(needed.Key, needed.KeyID),
			Objects:   needed.Objects,
			Resources: needed.Resources,
			State:     string(needed.State),
		})
	}
	return out
}

// addStored joins sets that differ only in where their key is.
func (o *Output) addStored(more stored) {
	at := slices.IndexFunc(o.Stored, func(other stored) bool {
		other.Objects = more.Objects
		return other == more
	})
	if at < 0 {
		o.Stored = append(o.Stored, more)
	} else {
		o.Stored[at].Objects += more.Objects
	}
}

func verdictWord(contents assurance.Contents) string {
	switch {
	case contents.Verdict == verdict.Fine && contents.NotDecrypted:
		return notDecrypted
	case contents.Verdict == verdict.Fine:
		return allReadable
	case contents.Verdict == verdict.Unsafe:
		return unreadable
	}
	return notAllTried
}
