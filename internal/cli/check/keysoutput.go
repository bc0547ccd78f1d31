package check

import (
	"strings"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cli/command"
	"github.com/svm-controller/svm-controller/internal/cli/inspect"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/safetext"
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

	restsOn               []string
	snapshotOnly, restore bool
}

// The values of writeChange.Change.
const (
	encrypts   = "Encrypts"
	decrypts   = "Decrypts"
	changesKey = "ChangesKey"
)

type writeChange struct {
	Resource string `json:"resource"`
	Change   string `json:"change"`
	From     string `json:"from"`
	To       string `json:"to"`
}

// NewKeysOutput returns the output for a report. migrate is the command that has to follow a change.
func NewKeysOutput(report assurance.FileReport, migrate string) KeysOutput {
	out := KeysOutput{
		Verdict:      command.SafetyWord(report.Verdict),
		Reasons:      report.Reasons,
		Advice:       report.Advice,
		Evidence:     []string{},
		APIServers:   report.APIServers,
		Changes:      []writeChange{},
		Problems:     inspect.NewProblems(report.Problems),
		Warnings:     report.Warnings,
		snapshotOnly: report.SnapshotOnly,
		restore:      report.Restore,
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
		out.Change = encrypts
	case change.To == keyconfig.Plaintext():
		out.Change = decrypts
	default:
		out.Change = changesKey
	}
	return out
}

func (o KeysOutput) WriteText(p *printer.Page) {
	o.writeVerdict(p)
	for _, reason := range o.Reasons {
		p.Linef("  - %s", reason)
	}
	for _, advice := range o.Advice {
		p.Linef("%s.", advice)
	}
	p.Blank()
	var changes printer.Grouped
	for _, c := range o.Changes {
		changes.Add(c.describe(), c.Resource)
	}
	for _, change := range changes.Texts {
		p.Linef("%s: %s.", p.Names(changes.Names[change]), change)
	}
	if len(o.Changes) == 0 && o.Verdict == command.Safe && !o.snapshotOnly {
		p.Linef("Everything is written as before.")
	}
	p.Warnings(o.Warnings...)
	if p.Verbose && len(o.restsOn) > 0 {
		p.Linef("This rests on %s.", strings.Join(o.restsOn, "; "))
	}
	if o.NextCommand != "" {
		p.Blank()
		p.Linef("Once every API server has it, run:")
		p.Command(o.NextCommand)
	}
}

func (c writeChange) describe() string {
	switch c.Change {
	case encrypts:
		return "the file turns encryption on, with " + c.To
	case decrypts:
		return "the file writes plain text, in place of " + c.From
	}
	return "the file writes with " + c.To + ", in place of " + c.From
}

func (o KeysOutput) writeVerdict(p *printer.Page) {
	switch {
	case o.Verdict == command.Safe && o.restore:
		p.Coloredf(printer.Green, "Safe to restore: this file reads the backup. Give it to every API server before you start any.")
	case o.Verdict == command.Safe && o.snapshotOnly:
		p.Coloredf(printer.Green, "Safe for this snapshot only: the file reads all that it holds.")
	case o.Verdict == command.Safe:
		servers := "the API servers"
		if o.APIServers > 0 {
			servers = safetext.Counted(o.APIServers, "API server")
		}
		p.Coloredf(printer.Green, "Safe to deploy to %s.", servers)
	case o.Verdict == command.NotSafe:
		p.Coloredf(printer.Red, "Not safe: do not deploy this file.")
	default:
		p.Coloredf(printer.Yellow, "Unknown: do not deploy this file yet.")
	}
}

// Summary implements printer.Row.
func (o KeysOutput) Summary() (word, detail string) { return o.Verdict, printer.First(o.Reasons) }
