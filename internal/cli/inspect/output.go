package inspect

import (
	"slices"
	"strconv"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/keys/inspect"
)

const pathsShown = 10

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

func newKey(k keyconfig.Key, id string) key { return key{k.Provider, k.Name, id} }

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

func newStored(t etcd.ValueSet) stored {
	return stored{t.Name(), newKey(t.Key, t.KeyID), t.APIVersion, t.Objects, string(t.State), t.Exposed}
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

// NewProblems returns the output for problems.
func NewProblems(problems []assurance.Problem) (out []Problem) {
	for _, p := range problems {
		problem := Problem{stored: newStored(p.ValueSet), Unreadable: p.Fatal, Message: p.Message, Advice: p.Advice, Paths: p.Paths}
		if p.Intact() {
			problem.Paths, problem.IntactPaths = []string{}, p.Paths
		}
		out = append(out, problem)
	}
	return out
}

// NewOutput returns the output for a result.
func NewOutput(r inspect.Result) Output {
	out := Output{Verdict: string(r.Verdict), Stored: []stored{}, Keys: []neededKey{}, Problems: NewProblems(r.Problems), Warnings: r.Warnings}
	for _, set := range r.Summary.Sets {
		out.Objects, out.Stored = out.Objects+set.Objects, append(out.Stored, newStored(set))
		if set.Undecryptable {
			out.Undecryptable = append(out.Undecryptable, set.Paths...)
		}
	}
	for _, needed := range r.Keys {
		out.Keys = append(out.Keys, neededKey{newKey(needed.Key, needed.KeyID), needed.Objects, needed.Resources, string(needed.State)})
	}
	return out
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
	if p.Blank(); len(keys) > 0 {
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
	unreadable, notTried := 0, 0
	for _, problem := range o.Problems {
		if problem.Unreadable {
			unreadable += problem.Objects
		}
	}
	for _, s := range o.Stored {
		if s.State == string(etcd.NotTried) {
			notTried += s.Objects
		}
	}
	all := printer.Counted(o.Objects, "value")
	switch assurance.Readability(o.Verdict) {
	case assurance.AllReadable:
		p.Coloredf(printer.Green, "Readable: a server can read all that it needs of %s.", all)
	case assurance.NotDecrypted:
		p.Linef("Not decrypted: %d of %s. Give --encryption-config to try their keys, and to see their versions.", notTried, all)
	case assurance.Unreadable:
		p.Coloredf(printer.Red, "Unreadable: %d of %s.", unreadable, all)
		if notTried > 0 {
			p.Linef("Not tried: %d more.", notTried)
		}
	default:
		p.Coloredf(printer.Yellow, "Unknown: %d of %s not tried. KMS needs --use-kms and a healthy plugin, and a blanked secret decrypts nothing.", notTried, all)
	}
}
