package check

import (
	"strings"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cli/inspect"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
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
}

type writeChange struct {
	Resource string `json:"resource"`
	// Change is Encrypts, Decrypts or ChangesKey.
	Change string `json:"change"`
	From   string `json:"from"`
	To     string `json:"to"`
}

// NewKeysOutput returns the output for a report. migrate is the command that has to follow a change.
func NewKeysOutput(r assurance.FileReport, migrate string) KeysOutput {
	out := KeysOutput{
		Verdict: string(r.Verdict), Reasons: r.Reasons, Advice: r.Advice, Evidence: []string{}, APIServers: r.APIServers,
		Changes: []writeChange{}, Problems: inspect.NewProblems(r.Problems), Warnings: r.Warnings,
	}
	for _, evidence := range []struct {
		used       bool
		name, text string
	}{
		{r.Ciphertext, "ciphertext", "the stored ciphertext"},
		{r.Secrets && r.CurrentShown, "secrets", "the secrets of the current file"},
		{r.Secrets && !r.CurrentShown, "secrets", "the secrets of the current file, which reads all that is stored"},
		{r.CurrentShown, "configHash", "the hash that the API servers show"},
		{r.Counters, "counters", "a count through the API"},
	} {
		if evidence.used {
			out.Evidence, out.restsOn = append(out.Evidence, evidence.name), append(out.restsOn, evidence.text)
		}
	}
	for _, c := range r.Changes {
		change := writeChange{c.Resource, "ChangesKey", c.From.String(), c.To.String()}
		if c.From == keyconfig.Plaintext() {
			change.Change = "Encrypts"
		} else if c.To == keyconfig.Plaintext() {
			change.Change = "Decrypts"
		}
		if out.Changes = append(out.Changes, change); r.Verdict == assurance.Safe {
			out.NextCommand = migrate
		}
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
	} else if o.Verdict == string(assurance.Safe) {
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
	switch assurance.Safety(o.Verdict) {
	case assurance.Safe:
		servers := "the API servers"
		if o.APIServers > 0 {
			servers = printer.Counted(o.APIServers, "API server")
		}
		p.Coloredf(printer.Green, "Safe to deploy to %s.", servers)
	case assurance.Unsafe:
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
func (o KeysOutput) Summary() (verdict, detail string) { return o.Verdict, printer.First(o.Reasons) }
