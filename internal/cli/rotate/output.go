package rotate

import (
	"slices"

	"github.com/svm-controller/svm-controller/internal/cli/printer"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/keys/rotate"
)

// The values of Output.Result.
const (
	planned    = "Planned"
	rotated    = "Rotated"
	aborted    = "Aborted"
	refused    = "NotStarted"
	unfinished = "Unfinished"
)

// Output is what the command prints.
type Output struct {
	Result  string   `json:"result"`
	Resumed bool     `json:"resumed,omitempty"`
	Stages  stages   `json:"stages"`
	NewKeys []key    `json:"newKeys,omitempty"`
	OldKeys []key    `json:"oldKeys,omitempty"`
	Changes []change `json:"changes,omitempty"`
	Archive string   `json:"archive,omitempty"`
	// Original keeps the file that an aborted rotation began with, if the abort has ended on another.
	Original string `json:"original,omitempty"`
	// Unrotated are the file's entries that keep the KMS key that they had.
	Unrotated []string `json:"unrotated,omitempty"`
	// Obstructed means that running the command again does not help until the cause is removed.
	Obstructed bool                `json:"obstructed,omitempty"`
	Migrations []printer.Migration `json:"migrations,omitempty"`
	Warnings   []string            `json:"warnings,omitempty"`

	plan rotate.Plan
}

type change struct {
	Resource string `json:"resource"`
	From     string `json:"from"`
	To       string `json:"to"`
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
		Result:   refused,
		Resumed:  r.Resumed,
		Stages:   newStages(r.Plan),
		NewKeys:  newKeys(r.NewKeys),
		OldKeys:  newKeys(r.OldKeys),
		Archive:  r.Archive,
		Warnings: r.Warnings,
		Original: r.Original,
		plan:     r.Plan,
	}
	switch {
	case succeeded && dryRun:
		out.Result = planned
	case succeeded && slices.Contains(r.Stages, rotate.Abort):
		out.Result = aborted
	case succeeded:
		out.Result = rotated
		out.Unrotated = r.Unrotated
	case r.Unfinished:
		out.Result = unfinished
		out.Obstructed = r.Obstructed
	}
	for _, c := range r.Changes {
		out.Changes = append(out.Changes, change{Resource: c.Resource, From: c.From.String(), To: c.To.String()})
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
