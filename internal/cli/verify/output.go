package verify

import (
	"strconv"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cli/command"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/etcd"
)

const namesShown = 20

// The values of Output.Method.
const (
	throughAPI = "api"
	inEtcd     = "etcd"
)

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
func NewOutput(report assurance.Report, wholeFile bool) Output {
	out := Output{
		Verdict:    command.SafetyWord(report.Verdict),
		Reasons:    report.Reasons,
		Method:     throughAPI,
		APIServers: report.APIServers,
		Resources:  []verifiedResource{},
		Keys:       newKeys(report.Keys),
		StalePaths: report.StalePaths,
		Warnings:   report.Warnings,
		wholeFile:  wholeFile,
	}
	if report.FromEtcd {
		out.Method = inEtcd
	}
	for _, resource := range report.Resources {
		out.Resources = append(out.Resources, newVerifiedResource(resource))
	}
	return out
}

func newVerifiedResource(report assurance.ResourceReport) verifiedResource {
	resource := verifiedResource{
		Resource:     report.Resource,
		Verdict:      command.SafetyWord(report.Verdict),
		Reasons:      report.Reasons,
		Objects:      report.Count.Objects,
		Stored:       []storedForm{},
		Stale:        report.Count.Stale,
		StaleObjects: report.Count.StaleObjects,
		Undecided:    report.Count.Undecided,
	}
	for _, stored := range report.Stored {
		resource.Stored = append(resource.Stored, newStoredForm(stored))
	}
	return resource
}

func newStoredForm(stored assurance.Stored) storedForm {
	unclear := stored.Proof == etcd.Ambiguous || stored.Proof == etcd.Unrecognised
	return storedForm{
		Provider:   stored.Key.Provider,
		Name:       stored.Key.Name,
		KeyIDHash:  stored.Key.IDHash,
		APIVersion: stored.APIVersion,
		Objects:    stored.Objects,
		Stale:      stored.Stale,
		Undecided:  unclear && !stored.Stale,
		key:        stored.Key.String(),
	}
}

func (f storedForm) state() string {
	switch {
	case f.Stale:
		return "stale"
	case f.Undecided:
		return "undecided"
	}
	return "current"
}

func (o Output) WriteText(p *printer.Page) {
	if rows := o.rows(); len(rows) > 0 {
		p.Table([]string{"RESOURCE", "KEY", "VERSION", "OBJECTS", "STATE"}, rows)
	}
	for _, resource := range o.Resources {
		if len(resource.Reasons) > 0 {
			p.Blank()
			for _, reason := range resource.Reasons {
				p.Linef("%s: %s", resource.Resource, reason)
			}
			writeStaleNames(p, resource.StaleObjects, resource.Stale)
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
	for _, resource := range o.Resources {
		rest := resource.Objects
		for _, stored := range resource.Stored {
			rest -= stored.Objects
			version := printer.OrNone(stored.APIVersion)
			rows = append(rows, []string{resource.Resource, stored.key, version, strconv.Itoa(stored.Objects), stored.state()})
		}
		switch {
		case rest > 0:
			rows = append(rows, []string{resource.Resource, printer.None, printer.None, strconv.Itoa(rest), "key not told"})
		case resource.Objects == 0 && resource.Verdict == command.Safe:
			empty = append(empty, []string{resource.Resource, printer.None, printer.None, "0", printer.None})
		case resource.Objects == 0:
			rows = append(rows, []string{resource.Resource, printer.None, printer.None, printer.None, "see below"})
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
	rest := stale - len(shown)
	switch {
	case len(names) == stale && rest > 0:
		p.Linef("  and %d more, which -o json lists", rest)
	case rest > 0:
		p.Linef("  and %d more; --etcd-servers with -o json lists them all", rest)
	}
}
