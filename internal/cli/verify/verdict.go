package verify

import (
	"fmt"
	"strings"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cli/command"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

type keys struct {
	CanGo    []key `json:"canGo"`
	MustStay []key `json:"mustStay"`
	// ComparedBy is "secret" or "name".
	ComparedBy string `json:"comparedBy"`
}

type key struct {
	Provider  string `json:"provider,omitempty"`
	Name      string `json:"name,omitempty"`
	KeyIDHash string `json:"keyIDHash,omitempty"`
	Reason    string `json:"reason,omitempty"`

	text string
}

func newKey(judged keyconfig.Key, reason string) key {
	return key{
		Provider:  judged.Provider,
		Name:      judged.Name,
		KeyIDHash: judged.IDHash,
		Reason:    reason,
		text:      judged.String(),
	}
}

func newKeys(judged *assurance.Keys) *keys {
	if judged == nil {
		return nil
	}
	k := &keys{CanGo: []key{}, MustStay: []key{}, ComparedBy: "name"}
	if judged.BySecrets {
		k.ComparedBy = "secret"
	}
	for _, one := range judged.CanGo {
		k.CanGo = append(k.CanGo, newKey(one, ""))
	}
	for _, one := range judged.MustStay {
		k.MustStay = append(k.MustStay, newKey(one.Key, one.Reason))
	}
	return k
}

func (k *keys) writeText(p *printer.Page) {
	if k == nil || len(k.CanGo)+len(k.MustStay) == 0 {
		return
	}
	p.Blank()
	for _, one := range k.CanGo {
		p.Linef("Can go:    %s", one.text)
	}
	for _, one := range k.MustStay {
		p.Linef("Must stay: %s (%s)", one.text, one.Reason)
	}
}

func (o Output) writeVerdict(p *printer.Page) {
	needed := "the old version"
	kept := "the old version"
	if o.Keys != nil {
		needed = "the keys that they were made under"
		kept = "every key that must stay"
	}
	switch o.Verdict {
	case command.Safe:
		p.Coloredf(printer.Green, "%s", o.whatIsSafe())
		method := map[string]string{throughAPI: "through the API", inEtcd: "in etcd"}[o.Method]
		p.Linef("Counted %s, with %s checked. Backups made before the migration still need %s.",
			method, printer.Counted(o.APIServers, "API server"), needed)
		if o.Keys != nil && o.Keys.ComparedBy == "name" {
			p.Linef("Secrets were not compared, so this verdict is about key names. Drop keys from the file that the servers run.")
		}
	case command.NotSafe:
		p.Coloredf(printer.Red, "Not safe: keep %s.", kept)
	default:
		p.Coloredf(printer.Yellow, "Unknown: keep %s for now.", kept)
	}
}

func (o Output) whatIsSafe() string {
	var resources, canGo []string
	for _, resource := range o.Resources {
		resources = append(resources, resource.Resource)
	}
	what := strings.Join(resources, ", ")
	if o.wholeFile {
		what = "everything that the file covers"
	}
	if o.Keys == nil {
		return fmt.Sprintf("Safe to drop the old version for %s.", what)
	}
	for _, one := range o.Keys.CanGo {
		canGo = append(canGo, one.text)
	}
	switch {
	case !o.wholeFile:
		return fmt.Sprintf("Safe to drop the old key for %s. Other resources may still need it.", what)
	case len(canGo) == 0:
		return "Safe: the file has no key to drop, and what is stored needs no key that it lacks."
	case len(canGo) == 1:
		return fmt.Sprintf("Safe to drop the old key for %s: %s.", what, canGo[0])
	}
	return fmt.Sprintf("Safe to drop the old keys for %s: %s.", what, strings.Join(canGo, ", "))
}

// Summary implements printer.Row.
func (o Output) Summary() (verdict, detail string) {
	reasons := o.Reasons
	for _, resource := range o.Resources {
		for _, reason := range resource.Reasons {
			reasons = append(reasons, resource.Resource+": "+reason)
		}
	}
	if len(reasons) == 0 {
		return o.Verdict, o.whatIsSafe()
	}
	return o.Verdict, printer.First(reasons)
}
