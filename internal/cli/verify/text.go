package verify

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/svm-controller/svm-controller/internal/cli/command"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/safetext"
)

const namesShown = 5

func (o Output) WriteText(p *printer.Page) {
	switch o.Verdict {
	case command.Safe:
		p.Coloredf(printer.Green, "Safe: %s", o.whatIsSafe())
	case command.NotSafe:
		p.Coloredf(printer.Red, "Not safe: do not remove %s.", o.whatMustStay())
	default:
		p.Coloredf(printer.Yellow, "Unknown: do not remove %s yet.", o.whatMustStay())
	}
	o.writeCauses(p)
	if rows := o.rows(p.Verbose); len(rows) > 0 {
		p.Blank()
		p.Table([]string{"RESOURCE", "KEY", "VERSION", "OBJECTS", "STATE"}, rows)
	}
	p.Blank()
	if p.Verbose || o.Verdict != command.Safe {
		o.Keys.writeText(p)
	}
	p.Warnings(o.Warnings...)
	if o.Verdict == command.Safe {
		o.writeLimits(p)
	}
	if p.Verbose {
		method := map[string]string{throughAPI: "through the API", inEtcd: "in etcd"}[o.Method]
		p.Linef("Counted %s, with %s checked.", method, safetext.Counted(o.APIServers, "API server"))
	}
	if o.NextCommand != "" {
		p.Blank()
		p.Linef("To rewrite the stale objects, run this, and then verify again:")
		p.Command(o.NextCommand)
	}
}

func (o Output) whatIsSafe() string {
	var resources []string
	objects := 0
	for _, resource := range o.Resources {
		resources = append(resources, resource.Resource)
		objects += resource.Objects
	}
	counted := safetext.Counted(objects, "object")
	if len(resources) > 0 {
		counted += " of " + printer.Examples(resources, len(resources))
	}
	switch {
	case o.Keys == nil:
		return fmt.Sprintf("no object is stored in an old version (%s). You can remove the old version.", counted)
	case !o.wholeFile:
		return fmt.Sprintf("no object needs an old key (%s). Other resources may still need one.", counted)
	case len(o.Keys.CanGo) == 0:
		return "the file has no key to drop, and what is stored needs no key that it lacks."
	case len(o.Keys.CanGo) == 1 && o.Keys.CanGo[0].Provider == keyconfig.Identity:
		return fmt.Sprintf("nothing is stored in plain text (%s). You can remove the identity provider.", counted)
	}
	return fmt.Sprintf("no object needs an old key (%s). You can remove %s.", counted, keyNames(o.Keys.CanGo))
}

// whatMustStay leaves out the write keys, which nobody means to remove.
func (o Output) whatMustStay() string {
	if o.Keys == nil {
		return "the old version"
	}
	old := slices.DeleteFunc(slices.Clone(o.Keys.MustStay), func(k key) bool { return k.writes })
	if len(old) == 0 {
		return "any key"
	}
	return keyNames(old)
}

func keyNames(keys []key) string {
	var names []string
	for _, one := range keys {
		names = append(names, one.text)
	}
	return strings.Join(names, ", ")
}

// writeCauses names a reason that several resources share once. What is known to be stale comes before a doubt.
func (o Output) writeCauses(p *printer.Page) {
	var reasons printer.Grouped
	var staleNames []string
	stale := len(o.StalePaths)
	for _, certain := range []bool{true, false} {
		for _, resource := range o.Resources {
			if (resource.Verdict == command.NotSafe) != certain {
				continue
			}
			for _, reason := range resource.Reasons {
				reasons.Add(reason, resource.Resource)
			}
			stale += resource.Stale
			for _, name := range resource.StaleObjects {
				staleNames = append(staleNames, resource.Resource+" "+name)
			}
		}
	}
	for _, reason := range reasons.Texts {
		p.Linef("  - %s: %s", p.Names(reasons.Names[reason]), reason)
	}
	for _, reason := range o.Reasons {
		p.Linef("  - %s", reason)
	}
	p.Blank()
	writeStaleNames(p, slices.Concat(staleNames, o.StalePaths), stale)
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

// rows has the resources that are not safe, or all that have objects.
func (o Output) rows(all bool) (rows [][]string) {
	for _, resource := range o.Resources {
		if !all && resource.Verdict == command.Safe {
			continue
		}
		rest := resource.Objects
		for _, stored := range resource.Stored {
			rest -= stored.Objects
			version := printer.OrNone(stored.APIVersion)
			rows = append(rows, []string{resource.Resource, stored.key, version, strconv.Itoa(stored.Objects), stored.state()})
		}
		if rest > 0 {
			rows = append(rows, []string{resource.Resource, printer.None, printer.None, strconv.Itoa(rest), "key not told"})
		}
	}
	return rows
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

func (k *keys) writeText(p *printer.Page) {
	if k == nil {
		return
	}
	for _, one := range k.CanGo {
		p.Linef("Can go:    %s", one.text)
	}
	for _, one := range k.MustStay {
		p.Linef("Must stay: %s (%s)", one.text, one.Reason)
	}
}

// writeLimits says what a yes does not cover.
func (o Output) writeLimits(p *printer.Page) {
	if o.Keys == nil {
		p.Linef("Backups made before the migration still need the old version.")
		return
	}
	p.Linef("Backups made before the migration still need the keys that they were made under.")
	if o.Keys.ComparedBy == "name" {
		p.Linef("Only the keys' names were compared, not their secrets. Remove keys from the very file that the API servers run.")
	}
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
