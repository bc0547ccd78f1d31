package status

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/svm-controller/svm-controller/internal/cli/printer"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/safetext"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

func (o Output) WriteText(p *printer.Page) {
	o.writeAnswer(p)
	p.Blank()
	o.writeFaults(p)
	for _, crd := range o.CRDs {
		crd.writeWarnings(p)
	}
	o.Rotation.writeText(p)
	for _, m := range o.Migrations {
		if m.Reason != svmv1.ReasonRewriting {
			p.Linef("%s: %s: %s", m.Name, m.Reason, m.Message)
		}
	}
	p.Warnings(o.Warnings...)
	if rows := o.rows(); len(rows) > 0 {
		p.Blank()
		p.Table([]string{"RESOURCE", "STORAGE", "OLD STORED", "OBJECTS", "MANAGERS ON OLD VERSIONS", "MIGRATION"}, rows)
	}
	p.Blank()
	o.APIServers.writeText(p)
	if o.stale > 0 {
		p.Blank()
		p.Linef("To migrate the CRDs that need it, run:")
		p.Command(p.CommandLine("migrate", "--stale"))
	}
}

func (o Output) writeAnswer(p *printer.Page) {
	problems := len(o.problems())
	if problems > 0 {
		p.Coloredf(printer.Red, "Needs attention: %s.", safetext.Counted(problems, "problem"))
	}
	switch {
	case o.stale > 0:
		p.Coloredf(printer.Yellow, "%d of %s to migrate.", o.stale, safetext.Counted(o.CRDsChecked, "CRD"))
	case o.incomplete():
		p.Coloredf(printer.Yellow, "Not every CRD could be read, so it is not known whether one needs migrating.")
	case o.untried && problems == 0:
		p.Coloredf(printer.Yellow, "Unknown: not every resource could be tried.")
	case o.unhealthy(), o.needsRepair(true):
	default:
		p.Coloredf(printer.Green, "No CRD has an old stored version (%d checked).", o.CRDsChecked)
	}
}

func (o Output) writeFaults(p *printer.Page) {
	for _, server := range o.APIServers.NotReady {
		p.Coloredf(printer.Red, "Not ready: %s fails %s.", server.Name, strings.Join(server.Checks, ", "))
	}
	for _, u := range o.Unlistable {
		p.Coloredf(printer.Red, "%s cannot be listed: %s", u.Resource, u.Error)
	}
	for _, sentence := range o.APIServers.MissingFlag {
		p.Coloredf(printer.Red, "%s.", sentence)
	}
	if len(o.Unlistable)+len(o.APIServers.NotReady) > 0 {
		p.Linef("To see which stored values cannot be read, and which key or version they need, run:")
		p.Command(p.InspectCommand())
	}
}

func (r *rotation) writeText(p *printer.Page) {
	if r == nil {
		return
	}
	p.Coloredf(printer.Yellow, "A key rotation is unfinished since %s. Unless it is still running on %s, run this there with its --deploy, or add --abort to end it:",
		r.Since, r.Host)
	p.Command(p.CommandLine("rotate", "--encryption-config", r.File))
}

func (c crdStatus) writeWarnings(p *printer.Page) {
	if c.Error != "" && c.LostVersion == "" {
		p.Coloredf(printer.Yellow, "Warning: the objects of %s could not be read: %s", c.Name, c.Error)
	}
	for _, f := range c.Faults {
		shade := printer.Red
		if f.Suspected {
			shade = printer.Yellow
		}
		p.Coloredf(shade, "%s: %s.", c.Name, f.Message)
	}
	if c.Command != "" {
		p.Command(c.Command)
	}
}

func (o Output) rows() [][]string {
	var submitted printer.Grouped
	for _, m := range o.Migrations {
		submitted.Add(m.Resource, strings.TrimSpace(fmt.Sprintf("%s %s %s", m.Name, m.Phase, m.Progress)))
	}
	list := func(items []string) string { return printer.OrNone(strings.Join(items, ", ")) }
	var rows [][]string
	for _, crd := range o.CRDs {
		rows = append(rows, []string{
			crd.Name,
			crd.StorageVersion,
			list(crd.OldVersions),
			printer.Number(crd.Error == "", crd.Objects),
			describeManagers(crd.OldManagers),
			list(submitted.Names[crd.Name]),
		})
		delete(submitted.Names, crd.Name)
	}
	for _, resource := range submitted.Texts {
		if names := submitted.Names[resource]; names != nil {
			rows = append(rows, []string{resource, printer.None, printer.None, printer.None, printer.None, list(names)})
		}
	}
	return rows
}

// describeManagers returns, for example, "v1alpha2: flux, helm".
func describeManagers(managers []oldManager) string {
	var byVersion printer.Grouped
	for _, manager := range managers {
		version := manager.Version
		if manager.Removed {
			version += " (removed)"
		}
		byVersion.Add(version, manager.Manager)
	}
	var parts []string
	for _, version := range byVersion.Texts {
		names := byVersion.Names[version]
		parts = append(parts, version+": "+printer.Examples(names, len(names)))
	}
	return printer.OrNone(strings.Join(parts, "; "))
}

func (s serversStatus) writeText(p *printer.Page) {
	servers := safetext.Counted(len(s.Reached), "API server")
	switch {
	case len(s.Reached) == 0:
	case !slices.ContainsFunc(s.Reached, func(server serverStatus) bool { return server.Encrypts }):
		p.Linef("%s reached, with no sign of encryption at rest. That takes %s.", servers, keyconfig.ServerFlag)
	default:
		s.writeEncryption(p)
		p.Linef("To count the Secrets under each key, run %s", p.CommandLine("inspect"))
	}
	if s.Disagree {
		p.Warnings("the API servers have different encryption configurations or KMS keys.")
	}
	if s.Gap != "" {
		p.Coloredf(printer.Yellow, "Not every API server could be checked: %s", s.Gap)
	}
}

// writeEncryption takes one line, unless the servers differ or have failed to load a file.
func (s serversStatus) writeEncryption(p *printer.Page) {
	first := s.Reached[0]
	var rows [][]string
	written := sets.New[string]()
	alike := !s.Disagree
	for _, server := range s.Reached {
		alike = alike && server.Encrypts && server.ConfigHash == first.ConfigHash && server.FailedReloads == 0
		written.Insert(server.KeysWritten...)
		rows = append(rows, []string{
			server.Name,
			printer.OrNone(keyconfig.ShortHash(server.ConfigHash)),
			printer.OrNone(strings.Join(server.KeysWritten, ", ")),
			strconv.Itoa(server.FailedReloads),
		})
	}
	if !alike || p.Verbose {
		p.Table([]string{"API SERVER", "ENCRYPTION CONFIG", "KEYS WRITTEN SINCE START", "FAILED RELOADS"}, rows)
		s.writeFiles(p)
		return
	}
	text := safetext.Counted(len(s.Reached), "API server") + " reached, with an encryption configuration"
	if first.ConfigHash != "" {
		text += " (" + keyconfig.ShortHash(first.ConfigHash) + ")"
	}
	if written.Len() > 0 {
		text += ". Keys written since their start: " + strings.Join(sets.List(written), ", ")
	}
	p.Linef("%s.", text)
}

func (s serversStatus) writeFiles(p *printer.Page) {
	var files printer.Grouped
	for _, server := range s.Reached {
		if server.EncryptionFile == "" {
			continue
		}
		when := "only at a start"
		if server.AutomaticReload {
			when = "whenever it changes"
		}
		files.Add(server.EncryptionFile+" is loaded "+when, server.Name)
	}
	for _, text := range files.Texts {
		p.Linef("%s, by %s.", text, safetext.Counted(len(files.Names[text]), "API server"))
	}
}
