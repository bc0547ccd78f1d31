package verify

import (
	"strconv"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/etcd"
)

const namesShown = 20

const safe, notSafe = "Safe", "NotSafe"

// Output is what the command prints.
type Output struct {
	Verdict    string             `json:"verdict"`
	Reasons    []string           `json:"reasons,omitempty"`
	Method     string             `json:"method"`
	APIServers int                `json:"apiServers"`
	Resources  []verifiedResource `json:"resources"`
	Keys       *keys              `json:"keys,omitempty"`
	StalePaths []string           `json:"stalePaths,omitempty"`
	Warnings   []string           `json:"warnings,omitempty"`
	Audit      *printer.Audit     `json:"audit,omitempty"`

	wholeFile bool
}

type verifiedResource struct {
	Resource     string       `json:"resource"`
	Verdict      string       `json:"verdict"`
	Reasons      []string     `json:"reasons,omitempty"`
	Objects      int          `json:"objects"`
	Stored       []storedForm `json:"stored"`
	Stale        int          `json:"stale"`
	StaleObjects []string     `json:"staleObjects,omitempty"`
	Undecided    int          `json:"undecided,omitempty"`
}

type storedForm struct {
	Provider   string `json:"provider,omitempty"`
	Name       string `json:"name,omitempty"`
	KeyIDHash  string `json:"keyIDHash,omitempty"`
	APIVersion string `json:"apiVersion,omitempty"`
	Objects    int    `json:"objects"`
	Stale      bool   `json:"stale"`
	// Undecided means that the value is ambiguous, or not an object.
	Undecided bool `json:"undecided,omitempty"`

	key string
}

// NewOutput returns the output for a report, which is about a whole file or else named resources.
func NewOutput(r assurance.Report, wholeFile bool) Output {
	out := Output{
		Verdict: string(r.Verdict), Reasons: r.Reasons, Method: "api", APIServers: r.APIServers, Resources: []verifiedResource{},
		StalePaths: r.StalePaths, Warnings: r.Warnings, Keys: newKeys(r.Keys), wholeFile: wholeFile,
	}
	if r.FromEtcd {
		out.Method = "etcd"
	}
	for _, f := range r.Resources {
		forms := []storedForm{}
		for _, s := range f.Stored {
			forms = append(forms, storedForm{
				Undecided: !s.Stale && (s.Proof == etcd.Ambiguous || s.Proof == etcd.Unrecognised),
				Provider:  s.Key.Provider, Name: s.Key.Name, KeyIDHash: s.Key.IDHash, APIVersion: s.APIVersion, Objects: s.Objects, Stale: s.Stale, key: s.Key.String(),
			})
		}
		out.Resources = append(out.Resources, verifiedResource{
			Resource: f.Resource, Verdict: string(f.Verdict), Reasons: f.Reasons, Stored: forms,
			Objects: f.Count.Objects, Stale: f.Count.Stale, StaleObjects: f.Count.StaleObjects, Undecided: f.Count.Undecided,
		})
	}
	return out
}

func (o Output) WriteText(p *printer.Page) {
	if rows := o.rows(); len(rows) > 0 {
		p.Table([]string{"RESOURCE", "KEY", "VERSION", "OBJECTS", "STATE"}, rows)
	}
	for _, finding := range o.Resources {
		if len(finding.Reasons) > 0 {
			p.Blank()
			for _, reason := range finding.Reasons {
				p.Linef("%s: %s", finding.Resource, reason)
			}
			writeStaleNames(p, finding.StaleObjects, finding.Stale)
		}
	}
	if len(o.Reasons)+len(o.Warnings) > 0 {
		p.Blank()
	}
	for _, reason := range o.Reasons {
		p.Linef("%s", reason)
	}
	writeStaleNames(p, o.StalePaths, len(o.StalePaths))
	p.Warnings(o.Warnings...)
	o.Keys.writeText(p)
	p.Blank()
	o.writeVerdict(p)
}

// rows leaves out empty resources, unless there is nothing else: a wildcard covers dozens.
func (o Output) rows() [][]string {
	var rows, empty [][]string
	for _, finding := range o.Resources {
		rest := finding.Objects
		for _, stored := range finding.Stored {
			state := "current"
			if stored.Stale {
				state = "stale"
			} else if stored.Undecided {
				state = "undecided"
			}
			rest -= stored.Objects
			rows = append(rows, []string{finding.Resource, stored.key, printer.OrNone(stored.APIVersion), strconv.Itoa(stored.Objects), state})
		}
		switch {
		case rest > 0:
			rows = append(rows, []string{finding.Resource, printer.None, printer.None, strconv.Itoa(rest), "key not told"})
		case finding.Objects == 0 && finding.Verdict == safe:
			empty = append(empty, []string{finding.Resource, printer.None, printer.None, "0", printer.None})
		case finding.Objects == 0:
			rows = append(rows, []string{finding.Resource, printer.None, printer.None, printer.None, "see below"})
		}
	}
	if len(rows) == 0 || !o.wholeFile {
		return append(rows, empty...)
	}
	return rows
}

func writeStaleNames(p *printer.Page, names []string, stale int) {
	shown := names[:min(len(names), namesShown)]
	if len(shown) == 0 {
		return
	}
	p.Linef("Stale:")
	for _, name := range shown {
		p.Linef("  %s", name)
	}
	switch rest := stale - len(shown); {
	case len(names) == stale && rest > 0:
		p.Linef("  and %d more, which -o json lists", rest)
	case rest > 0:
		p.Linef("  and %d more; --etcd-servers with -o json lists them all", rest)
	}
}
