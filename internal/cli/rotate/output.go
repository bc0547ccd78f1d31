package rotate

import (
	"fmt"
	"slices"
	"strings"

	"github.com/svm-controller/svm-controller/internal/cli/printer"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/keys/rotate"
)

// The values of Output.Result.
const (
	planned    = "Planned"
	rotated    = "Rotated"
	refused    = "NotStarted"
	unfinished = "Unfinished"
)

// Output is what the command prints.
type Output struct {
	Result  string `json:"result"`
	Resumed bool   `json:"resumed,omitempty"`
	Stages  stages `json:"stages"`
	NewKeys []key  `json:"newKeys,omitempty"`
	OldKeys []key  `json:"oldKeys,omitempty"`
	Archive string `json:"archive,omitempty"`
	// Unrotated are the file's entries that keep the KMS key that they had.
	Unrotated []string `json:"unrotated,omitempty"`
	// Obstructed means that running the command again does not help until the cause is removed.
	Obstructed bool                `json:"obstructed,omitempty"`
	Migrations []printer.Migration `json:"migrations,omitempty"`
	Warnings   []string            `json:"warnings,omitempty"`

	resources []string
}

type stages []stage

type stage struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	Done        bool   `json:"done"`
}

type key struct {
	Provider string `json:"provider"`
	Name     string `json:"name"`
}

// NewOutput returns the output for a run.
func NewOutput(r rotate.Result, dryRun, succeeded bool) Output {
	out := Output{
		Result:    refused,
		Resumed:   r.Resumed,
		Stages:    newStages(r.Plan),
		NewKeys:   newKeys(r.NewKeys),
		OldKeys:   newKeys(r.OldKeys),
		Archive:   r.Archive,
		Warnings:  r.Warnings,
		resources: r.Resources,
	}
	switch {
	case succeeded && dryRun:
		out.Result = planned
	case succeeded:
		out.Result = rotated
		out.Unrotated = r.Unrotated
	case r.Unfinished:
		out.Result = unfinished
		out.Obstructed = r.Obstructed
	}
	for _, m := range r.Migrations {
		out.Migrations = append(out.Migrations, printer.NewMigration(m))
	}
	return out
}

func newStages(plan rotate.Plan) (out stages) {
	for i, name := range plan.Stages {
		out = append(out, stage{Name: string(name), Description: describe(plan, name), Done: i < plan.Done})
	}
	return out
}

func newKeys(keys []keyconfig.Key) (out []key) {
	for _, k := range keys {
		out = append(out, key{Provider: k.Provider, Name: k.Name})
	}
	return out
}

func names(keys []key) string {
	var texts []string
	for _, k := range keys {
		texts = append(texts, keyconfig.Key{Provider: k.Provider, Name: k.Name}.String())
	}
	return strings.Join(texts, ", ")
}

func describe(plan rotate.Plan, stage rotate.Stage) string {
	return map[rotate.Stage]string{
		rotate.AddKey:       fmt.Sprintf("Add %s for reading, and deploy", names(newKeys(plan.NewKeys))),
		rotate.WriteKey:     "Make it write, and deploy",
		rotate.WaitForKeyID: "Wait until every API server has seen a new KMS key ID",
		rotate.Migrate:      "Migrate " + printer.Examples(plan.Resources, len(plan.Resources)),
		rotate.Verify:       "Verify that everything is under the new key",
		rotate.RemoveKey:    fmt.Sprintf("Archive and remove %s, and deploy", names(newKeys(plan.OldKeys))),
	}[stage]
}

func (s stages) WriteText(p *printer.Page) {
	for i, one := range s {
		if one.Done {
			p.Linef("%d. %s (done)", i+1, one.Description)
		} else {
			p.Linef("%d. %s", i+1, one.Description)
		}
	}
}

func (o Output) WriteText(p *printer.Page) {
	if len(o.Migrations) > 0 {
		printer.Migrations{Migrations: o.Migrations}.WriteText(p)
	}
	p.Blank()
	if o.Result == refused {
		p.Linef("Nothing was changed.")
		return
	}
	if o.Result != rotated {
		o.Stages.WriteText(p)
		p.Blank()
	}
	p.Warnings(o.Warnings...)
	switch {
	case o.Result == planned:
		p.Linef("Dry run: nothing was changed.")
	case o.Obstructed:
		p.Coloredf(printer.Yellow, "Unfinished: it cannot carry on until the cause of the error is removed.")
	case o.Result == unfinished:
		p.Coloredf(printer.Yellow, "Unfinished: run the same command again to carry on.")
	default:
		o.writeSuccess(p)
	}
}

func (o Output) writeSuccess(p *printer.Page) {
	changed := slices.DeleteFunc(slices.Clone(o.resources), func(name string) bool { return slices.Contains(o.Unrotated, name) })
	resources := printer.Examples(changed, len(changed))
	switch {
	case len(o.NewKeys) == 0:
		p.Coloredf(printer.Green, "Rotated: the new KMS key encrypts %s.", resources)
		p.Linef("Backups made before now still need the old key. Do not delete it from the KMS while you keep them.")
	case len(o.OldKeys) == 0:
		p.Coloredf(printer.Green, "Rotated: %s now encrypts %s.", names(o.NewKeys), resources)
		p.Linef("Backups made before now are not encrypted. Those made from now on need this file.")
	default:
		p.Coloredf(printer.Green, "Rotated: %s now encrypts %s.", names(o.NewKeys), resources)
		p.Linef("Backups made before now still need %s. Keep this file for as long as you keep them:", names(o.OldKeys))
		p.Command(o.Archive)
	}
	if len(o.Unrotated) > 0 {
		p.Linef("Not rotated: %s, whose key changes in the KMS.", printer.Examples(o.Unrotated, len(o.Unrotated)))
	}
}
