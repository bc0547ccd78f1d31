package inspect

import (
	"slices"
	"strconv"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/keys/verify"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

const pathsShown = 10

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
	// Undecryptable has the etcd keys of the values that no key of the file decrypts.
	Undecryptable []string `json:"undecryptable,omitempty"`
	Warnings      []string `json:"warnings,omitempty"`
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
		out.Stored = append(out.Stored, newStored(set))
		if set.Undecryptable {
			out.Undecryptable = append(out.Undecryptable, set.Paths...)
		}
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

func (o Output) WriteText(p *printer.Page) {
	var rows, keys [][]string
	for _, s := range o.Stored {
		rows = append(rows, []string{s.Resource, s.String(), printer.OrNone(s.APIVersion), strconv.Itoa(s.Objects), s.State})
	}
	p.Table([]string{"RESOURCE", "KEY", "VERSION", "OBJECTS", "STATE"}, rows)
	for _, k := range o.Keys {
		keys = append(keys, []string{k.String(), strconv.Itoa(k.Objects), k.State, printer.Examples(k.Resources, len(k.Resources))})
	}
	p.Blank()
	if len(keys) > 0 {
		p.Table([]string{"KEY NEEDED", "OBJECTS", "STATE", "RESOURCES"}, keys)
	} else {
		p.Linef("Nothing is encrypted.")
	}
	WriteProblems(p, o.Problems)
	p.Blank()
	p.Warnings(o.Warnings...)
	o.writeVerdict(p)
}

// WriteProblems gives each piece of advice once.
func WriteProblems(p *printer.Page, problems []Problem) {
	var advised []string
	for _, problem := range problems {
		shade := printer.Yellow
		if problem.Unreadable {
			shade = printer.Red
		}
		p.Blank()
		p.Coloredf(shade, "%s", problem.Message)
		paths := slices.Concat(problem.Paths, problem.IntactPaths)
		for _, path := range paths[:min(len(paths), pathsShown)] {
			p.Linef("  %s", path)
		}
		if more := len(paths) - pathsShown; more > 0 {
			p.Linef("  and %d more, which -o json lists", more)
		}
		if problem.Advice != "" && !slices.Contains(advised, problem.Advice) {
			p.Linef("%s.", problem.Advice)
			advised = append(advised, problem.Advice)
		}
	}
}

func (o Output) writeVerdict(p *printer.Page) {
	var failing, notTried int
	for _, problem := range o.Problems {
		if problem.Unreadable {
			failing += problem.Objects
		}
	}
	for _, s := range o.Stored {
		if s.State == string(etcd.NotTried) {
			notTried += s.Objects
		}
	}
	all := printer.Counted(o.Objects, "value")
	switch o.Verdict {
	case allReadable:
		p.Coloredf(printer.Green, "Readable: a server can read all that it needs of %s.", all)
	case notDecrypted:
		p.Linef("Not decrypted: %d of %s. Give --encryption-config to try their keys, and to see their versions.", notTried, all)
	case unreadable:
		p.Coloredf(printer.Red, "Unreadable: %d of %s.", failing, all)
		if notTried > 0 {
			p.Linef("Not tried: %d more.", notTried)
		}
	default:
		p.Coloredf(printer.Yellow,
			"Unknown: %d of %s not tried. KMS needs --use-kms and a healthy plugin, and a blanked secret decrypts nothing.", notTried, all)
	}
}
