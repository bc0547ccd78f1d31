package printer

import (
	"fmt"
	"strconv"
)

// Row is a result that can stand beside those of other clusters.
type Row interface {
	Result
	Summary() (verdict, detail string)
}

// Clusters is what a command prints for several contexts.
type Clusters struct {
	Clusters []Cluster `json:"clusters"`
}

// Cluster has the Result that the command gives for one context, or else an Error.
type Cluster struct {
	Context  string `json:"context"`
	ExitCode int    `json:"exitCode"`
	Verdict  string `json:"verdict"`
	Summary  string `json:"summary,omitempty"`
	Error    string `json:"error,omitempty"`
	Result   Row    `json:"result,omitempty"`
}

func (o Clusters) WriteText(p *Page) {
	var rows [][]string
	for _, c := range o.Clusters {
		rows = append(rows, []string{c.Context, c.Verdict, strconv.Itoa(c.ExitCode), OrNone(c.Summary)})
	}
	p.Table([]string{"CONTEXT", "VERDICT", "EXIT CODE", "SUMMARY"}, rows)
	p.Blank()
	p.Linef("For all about one cluster, use --context. -o json has all about each.")
}

// First returns the first of some sentences, and how many more there are.
func First(texts []string) string {
	switch len(texts) {
	case 0:
		return ""
	case 1:
		return texts[0]
	}
	return fmt.Sprintf("%s (and %d more)", texts[0], len(texts)-1)
}
