package verify

import (
	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cli/command"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/etcd"
)

// The values of Output.Method.
const (
	throughAPI = "api"
	inEtcd     = "etcd"
)

// Output is what the command prints.
type Output struct {
	Verdict    string             `json:"verdict"`
	Reasons    []string           `json:"reasons,omitempty"`
	Method     string             `json:"method"`
	APIServers int                `json:"apiServers"`
	Resources  []verifiedResource `json:"resources"`
	Keys       *keys              `json:"keys,omitempty"`
	StalePaths []string           `json:"stalePaths,omitempty"`
	Warnings   []string           `json:"warnings,omitempty"`
	// NextCommand rewrites the stale objects.
	NextCommand string         `json:"nextCommand,omitempty"`
	Audit       *printer.Audit `json:"audit,omitempty"`

	wholeFile bool
}

type verifiedResource struct {
	Resource     string       `json:"resource"`
	Verdict      string       `json:"verdict"`
	Reasons      []string     `json:"reasons,omitempty"`
	Objects      int          `json:"objects"`
	Stored       []storedForm `json:"stored"`
	Stale        int          `json:"stale"`
	StaleObjects []string     `json:"staleObjects,omitempty"`
	Undecided    int          `json:"undecided,omitempty"`
}

type storedForm struct {
	Provider   string `json:"provider,omitempty"`
	Name       string `json:"name,omitempty"`
	KeyIDHash  string `json:"keyIDHash,omitempty"`
	APIVersion string `json:"apiVersion,omitempty"`
	Objects    int    `json:"objects"`
	Stale      bool   `json:"stale"`
	// Undecided means that the value is ambiguous, or not an object.
	Undecided bool `json:"undecided,omitempty"`

	key string
}

// NewOutput returns the output for a report, which is about a whole file or else named resources.
func NewOutput(report assurance.Report, wholeFile bool) Output {
	out := Output{
		Verdict:    command.SafetyWord(report.Verdict),
		Reasons:    report.Reasons,
		Method:     throughAPI,
		APIServers: report.APIServers,
		Resources:  []verifiedResource{},
		Keys:       newKeys(report.Keys),
		StalePaths: report.StalePaths,
		Warnings:   report.Warnings,
		wholeFile:  wholeFile,
	}
	if report.FromEtcd {
		out.Method = inEtcd
	}
	for _, resource := range report.Resources {
		out.Resources = append(out.Resources, newVerifiedResource(resource))
	}
	return out
}

func newVerifiedResource(report assurance.ResourceReport) verifiedResource {
	resource := verifiedResource{
		Resource:     report.Resource,
		Verdict:      command.SafetyWord(report.Verdict),
		Reasons:      report.Reasons,
		Objects:      report.Count.Objects,
		Stored:       []storedForm{},
		Stale:        report.Count.Stale,
		StaleObjects: report.Count.StaleObjects,
		Undecided:    report.Count.Undecided,
	}
	for _, stored := range report.Stored {
		resource.Stored = append(resource.Stored, newStoredForm(stored))
	}
	return resource
}

func newStoredForm(stored assurance.Stored) storedForm {
	unclear := stored.Proof == etcd.Ambiguous || stored.Proof == etcd.Unrecognised
	return storedForm{
		Provider:   stored.Key.Provider,
		Name:       stored.Key.Name,
		KeyIDHash:  stored.Key.IDHash,
		APIVersion: stored.APIVersion,
		Objects:    stored.Objects,
		Stale:      stored.Stale,
		Undecided:  unclear && !stored.Stale,
		key:        stored.Key.String(),
	}
}
