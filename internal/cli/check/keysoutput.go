package check

import (
	"strings"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cli/command"
	"github.com/svm-controller/svm-controller/internal/cli/inspect"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// KeysOutput is what check --encryption-config prints.
type KeysOutput struct {
	Verdict string   `json:"verdict"`
	Reasons []string `json:"reasons,omitempty"`
	Advice  []string `json:"advice,omitempty"`
	// Evidence has some of ciphertext, secrets, configHash and counters.
	Evidence    []string          `json:"evidence"`
	APIServers  int               `json:"apiServers,omitempty"`
	Changes     []writeChange     `json:"changes"`
	Problems    []inspect.Problem `json:"problems,omitempty"`
	Warnings    []string          `json:"warnings,omitempty"`
	NextCommand string            `json:"nextCommand,omitempty"`
	Audit       *printer.Audit    `json:"audit,omitempty"`

	restsOn []string
	restore bool
}

type writeChange struct {
	Resource string `json:"resource"`
	// Change is Encrypts, Decrypts or ChangesKey.
	Change string `json:"change"`
	From   string `json:"from"`
	To     string `json:"to"`
}

// NewKeysOutput returns the output for a report. migrate is the command that has to follow a change.
func NewKeysOutput(report assurance.FileReport, migrate string) KeysOutput {
	out := KeysOutput{
		Verdict:    command.SafetyWord(report.Verdict),
		Reasons:    report.Reasons,
		Advice:     report.Advice,
		Evidence:   []string{},
		APIServers: report.APIServers,
		Changes:    []writeChange{},
		Problems:   inspect.NewProblems(report.Problems),
		Warnings:   report.Warnings,
		restore:    report.Restore,
	}
	out.addEvidence(report)
	for _, change := range report.Changes {
		out.Changes = append(out.Changes, newWriteChange(change))
	}
	if report.Verdict == verdict.Fine && len(report.Changes) > 0 {
		out.NextCommand = migrate
	}
	return out
}

func (o *KeysOutput) addEvidence(report assurance.FileReport) {
	add := func(name, text string) {
		o.Evidence = append(o.Evidence, name)
		o.restsOn = append(o.restsOn, text)
	}
	if report.Ciphertext {
		add("ciphertext", "the stored ciphertext")
	}
	switch {
	case report.Secrets && report.CurrentShown:
		add("secrets", "the secrets of the current file")
	case report.Secrets:
		add("secrets", "the secrets of the current file, which reads all that is stored")
	}
	if report.CurrentShown {
		add("configHash", "the hash that the API servers show")
	}
	if report.Counters {
		add("counters", "a count through the API")
	}
}

func newWriteChange(change assurance.WriteChange) writeChange {
	out := writeChange{Resource: change.Resource, From: change.From.String(), To: change.To.String()}
	switch {
	case change.From == keyconfig.Plaintext():
		out.Change = "Encrypts"
	case change.To == keyconfig.Plaintext():
		out.Change = "Decrypts"
	default:
		out.Change = "ChangesKey"
	}
	return out
}

func (o KeysOutput) WriteText(p *printer.Page) {
	var rows [][]string
	for _, c := range o.Changes {
		rows = append(rows, []string{c.Resource, c.Change, c.From, c.To})
	}
	if len(rows) > 0 {
		p.Table([]string{"RESOURCE", "CHANGE", "FROM", "TO"}, rows)
	} else if o.Verdict == command.Safe {
		p.Linef("Everything is written as before.")
	}
	if len(o.Reasons) > 0 {
		p.Blank()
	}
	for _, reason := range o.Reasons {
		p.Linef("%s", reason)
	}
	if len(o.Advice) > 0 {
		p.Blank()
	}
	for _, advice := range o.Advice {
		p.Linef("%s.", advice)
	}
	p.Blank()
	p.Warnings(o.Warnings...)
	o.writeVerdict(p)
}

func (o KeysOutput) writeVerdict(p *printer.Page) {
	switch {
	case o.Verdict == command.Safe && o.restore:
		p.Coloredf(printer.Green, "Safe to restore: this file reads the backup. Give it to every API server before you start any.")
	case o.Verdict == command.Safe:
		servers := "the API servers"
		if o.APIServers > 0 {
			servers = printer.Counted(o.APIServers, "API server")
		}
		p.Coloredf(printer.Green, "Safe to deploy to %s.", servers)
	case o.Verdict == command.NotSafe:
		p.Coloredf(printer.Red, "Not safe: do not deploy this file.")
	default:
		p.Coloredf(printer.Yellow, "Unknown: do not deploy this file yet.")
	}
	if len(o.restsOn) > 0 {
		p.Linef("This rests on %s.", strings.Join(o.restsOn, "; "))
	}
	if o.NextCommand != "" {
		p.Linef("Once every API server has it, run:")
		p.Command(o.NextCommand)
	}
}

// Summary implements printer.Row.
func (o KeysOutput) Summary() (word, detail string) { return o.Verdict, printer.First(o.Reasons) }
