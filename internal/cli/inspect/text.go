package inspect

import (
	"slices"
	"strconv"

	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/safetext"
)

const (
	pathsShown    = 5
	commandsShown = 20
)

func (o Output) WriteText(p *printer.Page) {
	o.writeVerdict(p)
	o.writeProblems(p)
	o.writeTables(p)
	o.writeEarlier(p)
	p.Blank()
	p.Warnings(o.Warnings...)
	o.writeNextSteps(p)
}

func (o Output) writeVerdict(p *printer.Page) {
	var failing, notTried int
	for _, problem := range o.Problems {
		if problem.Unreadable {
			failing += problem.Objects
		}
	}
	for _, s := range o.Stored {
		if s.State == string(etcd.NotTried) {
			notTried += s.Objects
		}
	}
	all := safetext.Counted(o.Objects, "value")
	switch {
	case o.Verdict == allReadable && o.Merged != "":
		p.Coloredf(printer.Green, "Readable: a server with %s reads all that it needs of %s.", o.Merged, all)
	case o.Verdict == allReadable && len(o.Found) > 0:
		p.Coloredf(printer.Green, "Readable with the files together, which have the keys for all %s. The first file alone does not.", all)
	case o.Verdict == allReadable:
		p.Coloredf(printer.Green, "Readable: a server can read all that it needs of %s.", all)
	case o.Verdict == notDecrypted:
		p.Linef("Not decrypted: %d of %s. Give --encryption-config to try their keys, and to see their versions.", notTried, all)
	case o.Verdict == unreadable && notTried > 0:
		p.Coloredf(printer.Red, "Unreadable: %d of %s. Another %d were not tried.", failing, all, notTried)
	case o.Verdict == unreadable:
		p.Coloredf(printer.Red, "Unreadable: %d of %s.", failing, all)
	default:
		p.Coloredf(printer.Yellow,
			"Unknown: %d of %s not tried. KMS needs --use-kms and a healthy plugin, and a blanked secret decrypts nothing.", notTried, all)
	}
	for _, found := range o.Found {
		if !found.NotTried {
			p.Linef("%s has the key %s, which the first file lacks for %s.", found.File, found.key, safetext.Counted(found.Objects, "value"))
		}
	}
}

// writeProblems gives each piece of advice once, and what cannot be read first.
func (o Output) writeProblems(p *printer.Page) {
	var advised []string
	for _, unreadable := range []bool{true, false} {
		for _, problem := range o.Problems {
			if problem.Unreadable != unreadable {
				continue
			}
			problem.writeText(p)
			if problem.Advice != "" && !slices.Contains(advised, problem.Advice) {
				p.Linef("%s.", problem.Advice)
				advised = append(advised, problem.Advice)
			}
		}
	}
}

func (problem Problem) writeText(p *printer.Page) {
	shade := printer.Yellow
	if problem.Unreadable {
		shade = printer.Red
	}
	p.Blank()
	p.Coloredf(shade, "%s.", problem.Message)
	paths := slices.Concat(problem.Paths, problem.IntactPaths)
	for _, path := range paths[:min(len(paths), pathsShown)] {
		p.Linef("  %s", path)
	}
	if more := len(paths) - pathsShown; more > 0 {
		p.Linef("  and %d more, which -o json lists", more)
	}
}

func (o Output) writeTables(p *printer.Page) {
	var rows, keys [][]string
	for _, k := range o.Keys {
		keys = append(keys, []string{k.String(), strconv.Itoa(k.Objects), k.State, printer.Examples(k.Resources, len(k.Resources))})
	}
	p.Blank()
	if len(keys) > 0 {
		p.Table([]string{"KEY NEEDED", "OBJECTS", "STATE", "RESOURCES"}, keys)
	} else {
		p.Linef("Nothing is encrypted.")
	}
	plain := 0
	for _, s := range o.Stored {
		if s.Provider == keyconfig.Identity && s.State == string(etcd.Readable) && !s.Exposed && !p.Verbose {
			plain += s.Objects
			continue
		}
		rows = append(rows, []string{s.Resource, s.String(), printer.OrNone(s.APIVersion), strconv.Itoa(s.Objects), s.State})
	}
	p.Blank()
	if len(rows) > 0 {
		p.Table([]string{"RESOURCE", "KEY", "VERSION", "OBJECTS", "STATE"}, rows)
	}
	if plain > 0 {
		p.Linef("In plain text, and readable: %s%s. --verbose lists them by resource and version.", safetext.Counted(plain, "value"), o.plainSecrets())
	}
}

// plainSecrets singles out what most people run inspect for.
func (o Output) plainSecrets() string {
	for _, s := range o.Stored {
		if s.Resource == "secrets" && s.Provider == keyconfig.Identity && !s.Exposed {
			return ", among them " + safetext.Counted(s.Objects, "Secret")
		}
	}
	return ""
}

func (o Output) writeEarlier(p *printer.Page) {
	if !o.ofSnapshot || len(o.Keys)+len(o.Earlier) == 0 {
		return
	}
	p.Blank()
	for _, left := range o.Earlier {
		form := "under " + left.String()
		if left.Provider == keyconfig.Identity {
			form = "in plain text"
		}
		p.Coloredf(printer.Yellow, "%s: the snapshot also has %s %s.", left.Resource, safetext.Counted(left.Revisions, "earlier revision"), form)
	}
	p.Linef("The file's free pages cannot be seen. They keep compacted values, in plain text or under old keys, until etcd is defragmented.")
}

func (o Output) writeNextSteps(p *printer.Page) {
	if o.Merged != "" {
		p.Blank()
		p.Linef("Wrote %s. Give it to every API server, and restart them all.", o.Merged)
	}
	switch {
	case len(o.Rewrites) > 0:
		p.Blank()
		p.Linef("Once the API servers run that file, rewrite the values that the other order of the two secrets would not read:")
		writeCommands(p, o.Rewrites, "rewrites")
		p.Linef("Then write the file with that order, which reads everything:")
		p.Command(o.NextCommand)
	case o.NextCommand != "":
		p.Blank()
		p.Linef("To write one file with the keys that were found, run:")
		p.Command(o.NextCommand)
	}
	o.writeMissingKeySteps(p)
}

func (o Output) writeMissingKeySteps(p *printer.Page) {
	keyIsMissing := slices.ContainsFunc(o.Keys, func(k neededKey) bool { return k.State == string(etcd.MissingKey) })
	mustLook := keyIsMissing && o.NextCommand == "" // With a next command, a key has just been found.
	if !mustLook && len(o.Deletions) == 0 {
		return
	}
	p.Blank()
	p.Linef("Look for the missing key on the other control-plane machines and in their backups, and add each file as another --encryption-config.")
	if len(o.Deletions) == 0 {
		return
	}
	p.Linef("Only if it is gone for good: take a snapshot of etcd, delete the %s that nothing decrypts, and restart the API servers.",
		safetext.Counted(len(o.Deletions), "value"))
	if o.deletesThroughAPI {
		p.Linef("The API server asks for the verb unsafe-delete-ignore-read-errors on them.")
	}
	writeCommands(p, o.Deletions, "deletions")
}

func writeCommands(p *printer.Page, commands []valueCommand, field string) {
	for _, one := range commands[:min(len(commands), commandsShown)] {
		p.Command(one.Command)
	}
	if more := len(commands) - commandsShown; more > 0 {
		p.Linef("and %d more. To list them all, add: -o json | jq -r '.%s[].command'", more, field)
	}
}
