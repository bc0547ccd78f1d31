package cli

import (
	"strconv"
	"strings"

	"github.com/svm-controller/svm-controller/internal/proof"
)

const namesShown = 20

type verifyResult struct {
	Verdict    proof.Safety       `json:"verdict"`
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
	Verdict      proof.Safety `json:"verdict"`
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

func newVerifyResult(r *proof.Report, aboutKeys, wholeFile bool) verifyResult {
	out := verifyResult{
		Verdict: r.Verdict, Reasons: r.Reasons, Method: r.Method, APIServers: r.APIServers, Resources: []verifiedResource{},
		StalePaths: r.StalePaths, Warnings: r.Warnings, aboutKeys: aboutKeys, wholeFile: wholeFile,
	}
	for _, f := range r.Resources {
		forms := []storedForm{}
		for _, s := range f.Stored {
			forms = append(forms, storedForm{Provider: s.Provider, Name: s.Name, KeyIDHash: s.IDHash, APIVersion: s.APIVersion, Objects: s.Objects, Stale: s.Stale, key: s.String()})
		}
		out.Resources = append(out.Resources, verifiedResource{
			Resource: f.Resource, Verdict: f.Verdict, Reasons: f.Reasons, Objects: f.Objects, Stored: forms, Stale: f.Stale, StaleObjects: f.StaleObjects, Undecided: f.Undecided,
		})
	}
	return out
}

func (r verifyResult) writeText(p *page) {
	if rows := r.rows(); len(rows) > 0 {
		p.table([]string{"RESOURCE", "KEY", "VERSION", "OBJECTS", "STATE"}, rows)
	}
	for _, finding := range r.Resources {
		if len(finding.Reasons) > 0 {
			p.blank()
			for _, reason := range finding.Reasons {
				p.linef("%s: %s", finding.Resource, reason)
			}
			writeStaleNames(p, finding.StaleObjects, finding.Stale)
		}
	}
	if len(r.Reasons)+len(r.Warnings) > 0 {
		p.blank()
	}
	for _, reason := range r.Reasons {
		p.linef("%s", reason)
	}
	writeStaleNames(p, r.StalePaths, len(r.StalePaths))
	for _, warning := range r.Warnings {
		p.coloredf(yellow, "Warning: %s", warning)
	}
	p.blank()
	r.writeVerdict(p)
}

// rows leaves out empty resources, unless there is nothing else: a wildcard covers dozens.
func (r verifyResult) rows() [][]string {
	var rows, empty [][]string
	for _, finding := range r.Resources {
		rest := finding.Objects
		for _, stored := range finding.Stored {
			state := "current"
			if stored.Stale {
				state = "stale"
			}
			rest -= stored.Objects
			rows = append(rows, []string{finding.Resource, stored.key, cell(true, stored.APIVersion), strconv.Itoa(stored.Objects), state})
		}
		switch {
		case rest > 0:
			rows = append(rows, []string{finding.Resource, none, none, strconv.Itoa(rest), "key not told"})
		case finding.Objects == 0 && finding.Verdict == proof.Safe:
			empty = append(empty, []string{finding.Resource, none, none, "0", none})
		case finding.Objects == 0:
			rows = append(rows, []string{finding.Resource, none, none, none, "see below"})
		}
	}
	if len(rows) == 0 || !r.wholeFile {
		return append(rows, empty...)
	}
	return rows
}

func writeStaleNames(p *page, names []string, stale int) {
	shown := names[:min(len(names), namesShown)]
	if len(shown) == 0 {
		return
	}
	p.linef("Stale:")
	for _, name := range shown {
		p.linef("  %s", name)
	}
	switch rest := stale - len(shown); {
	case len(names) == stale && rest > 0:
		p.linef("  and %d more, which -o json lists", rest)
	case rest > 0:
		p.linef("  and %d more; --etcd-servers with -o json lists them all", rest)
	}
}

func (r verifyResult) writeVerdict(p *page) {
	old := "the old version"
	if r.aboutKeys {
		old = "the old key"
	}
	what := "everything that the file covers"
	if !r.wholeFile {
		var names []string
		for _, finding := range r.Resources {
			names = append(names, finding.Resource)
		}
		what = strings.Join(names, ", ")
	}
	switch r.Verdict {
	case proof.Safe:
		method := map[string]string{"api": "through the API", "etcd": "in etcd"}[r.Method]
		p.coloredf(green, "Safe to drop %s for %s.", old, what)
		p.linef("Counted %s, with %s checked. Backups made before the migration still need %s.", method, counted(r.APIServers, "API server"), old)
	case proof.Unsafe:
		p.coloredf(red, "Not safe: keep %s.", old)
	case proof.Unknown:
		p.coloredf(yellow, "Unknown: keep %s for now.", old)
	}
}
