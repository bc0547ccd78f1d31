package verify

import (
	"strconv"
	"strings"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
)

const namesShown = 20

const safe, notSafe, unknown = "Safe", "NotSafe", "Unknown"

// Output is what the command prints.
type Output struct {
	Verdict    string             `json:"verdict"`
	Reasons    []string           `json:"reasons,omitempty"`
	Method     string             `json:"method"`
	APIServers int                `json:"apiServers"`
	Resources  []verifiedResource `json:"resources"`
	StalePaths []string           `json:"stalePaths,omitempty"`
	Warnings   []string           `json:"warnings,omitempty"`

	aboutKeys, wholeFile bool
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

	key string
}

// NewOutput returns the output for a report, which is about keys or else versions, and about a whole file or else named resources.
func NewOutput(r assurance.Report, aboutKeys, wholeFile bool) Output {
	out := Output{
		Verdict: string(r.Verdict), Reasons: r.Reasons, Method: "api", APIServers: r.APIServers, Resources: []verifiedResource{},
		StalePaths: r.StalePaths, Warnings: r.Warnings, aboutKeys: aboutKeys, wholeFile: wholeFile,
	}
	if r.FromEtcd {
		out.Method = "etcd"
	}
	for _, f := range r.Resources {
		forms := []storedForm{}
		for _, s := range f.Stored {
			forms = append(forms, storedForm{Provider: s.Key.Provider, Name: s.Key.Name, KeyIDHash: s.Key.IDHash, APIVersion: s.APIVersion, Objects: s.Objects, Stale: s.Stale, key: s.Key.String()})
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

func (o Output) writeVerdict(p *printer.Page) {
	old := "the old version"
	if o.aboutKeys {
		old = "the old key"
	}
	what := "everything that the file covers"
	if !o.wholeFile {
		var names []string
		for _, finding := range o.Resources {
			names = append(names, finding.Resource)
		}
		what = strings.Join(names, ", ")
	}
	switch o.Verdict {
	case safe:
		method := map[string]string{"api": "through the API", "etcd": "in etcd"}[o.Method]
		p.Coloredf(printer.Green, "Safe to drop %s for %s.", old, what)
		p.Linef("Counted %s, with %s checked. Backups made before the migration still need %s.", method, printer.Counted(o.APIServers, "API server"), old)
	case notSafe:
		p.Coloredf(printer.Red, "Not safe: keep %s.", old)
	case unknown:
		p.Coloredf(printer.Yellow, "Unknown: keep %s for now.", old)
	}
}
