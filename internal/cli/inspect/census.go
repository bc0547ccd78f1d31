package inspect

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

const allCounted = "Counted"

// CensusOutput is what the command prints for a count through the API.
type CensusOutput struct {
	// Verdict is Counted if the key of every object was told, and otherwise Unknown.
	Verdict string    `json:"verdict"`
	Objects int       `json:"objects"`
	Stored  []counted `json:"stored"`
	// Untold counts the objects that are in none of Stored.
	Untold  int            `json:"untold,omitempty"`
	Reasons []string       `json:"reasons,omitempty"`
	Audit   *printer.Audit `json:"audit,omitempty"`

	resources []assurance.ResourceCensus
}

// counted has no provider where only the key's name could be told.
type counted struct {
	Resource  string `json:"resource"`
	Provider  string `json:"provider,omitempty"`
	Name      string `json:"name,omitempty"`
	KeyIDHash string `json:"keyIDHash,omitempty"`
	Objects   int    `json:"objects"`
}

// NewCensusOutput returns the output for a count.
func NewCensusOutput(census assurance.Census) CensusOutput {
	out := CensusOutput{Verdict: notAllTried, Stored: []counted{}, resources: census.Resources}
	if census.Verdict == verdict.Fine {
		out.Verdict = allCounted
	}
	for _, finding := range census.Findings {
		out.Reasons = append(out.Reasons, finding.Describe(nil))
	}
	for _, resource := range census.Resources {
		out.Objects += resource.Objects
		out.Untold += resource.Untold
		for _, stored := range resource.Stored {
			out.Stored = append(out.Stored, counted{
				Resource:  resource.Resource,
				Provider:  stored.Key.Provider,
				Name:      stored.Key.Name,
				KeyIDHash: stored.Key.IDHash,
				Objects:   stored.Objects,
			})
		}
	}
	return out
}

func (o CensusOutput) WriteText(p *printer.Page) {
	var rows [][]string
	var all []string
	plain := 0
	for _, resource := range o.resources {
		all = append(all, resource.Resource)
		for _, stored := range resource.Stored {
			key := stored.Key.String()
			if stored.Key == keyconfig.Plaintext() {
				key = "identity (plain text)"
				plain += stored.Objects
			}
			rows = append(rows, []string{resource.Resource, key, strconv.Itoa(stored.Objects)})
		}
		if resource.Untold > 0 {
			rows = append(rows, []string{resource.Resource, "could not be told", strconv.Itoa(resource.Untold)})
		}
	}
	o.writeAnswer(p, strings.Join(all, " and "), plain)
	if len(rows) > 0 {
		p.Blank()
		p.Table([]string{"RESOURCE", "KEY", "OBJECTS"}, rows)
	}
	p.Blank()
	for _, reason := range o.Reasons {
		p.Linef("%s", printer.Sentence(reason))
	}
}

func (o CensusOutput) writeAnswer(p *printer.Page, resources string, plain int) {
	all := fmt.Sprintf("%d %s", o.Objects, resources)
	switch {
	case o.Verdict != allCounted:
		p.Coloredf(printer.Yellow, "Unknown: it could not be told what all %s are stored under.", resources)
	case o.Objects == 0:
		p.Linef("There are no %s, so nothing shows whether they would be encrypted.", resources)
	case plain == 0:
		p.Coloredf(printer.Green, "Encrypted: all %s.", all)
	case plain == o.Objects:
		p.Coloredf(printer.Yellow, "Not encrypted: all %s are in plain text.", all)
	default:
		p.Coloredf(printer.Yellow, "Partly encrypted: %d of %s are in plain text.", plain, all)
	}
}
