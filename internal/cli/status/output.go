package status

import (
	"fmt"
	"slices"
	"time"

	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	crdcheck "github.com/svm-controller/svm-controller/internal/crds/check"
	"github.com/svm-controller/svm-controller/internal/keys/rotate"
	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/internal/safetext"
	"github.com/svm-controller/svm-controller/internal/status"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// Output is what the command prints.
type Output struct {
	NeedsMigration bool                `json:"needsMigration"`
	CRDsChecked    int                 `json:"crdsChecked"`
	CRDs           []crdStatus         `json:"crds"` // Only those with something to say.
	Migrations     []printer.Migration `json:"migrations"`
	APIServers     serversStatus       `json:"apiServers"`
	Unlistable     []unlistable        `json:"unlistable,omitempty"` // Besides the CRDs' resources.
	Rotation       *rotation           `json:"unfinishedRotation,omitempty"`
	Warnings       []string            `json:"warnings,omitempty"`

	stale      int // CRDs that need migrating
	crdsUnread bool
	untried    bool
}

type rotation struct {
	Host  string `json:"host"`
	File  string `json:"file"`
	Since string `json:"since"`
}

type unlistable struct {
	Resource string `json:"resource"`
	Error    string `json:"error"`
}

type notReady struct {
	Name   string   `json:"name"`
	Checks []string `json:"failedChecks"`
}

type crdStatus struct {
	Name           string       `json:"name"`
	StorageVersion string       `json:"storageVersion"`
	OldVersions    []string     `json:"oldStoredVersions,omitempty"`
	Objects        int          `json:"objects"`
	OldManagers    []oldManager `json:"oldManagers,omitempty"`
	Error          string       `json:"error,omitempty"`

	LostVersion            string  `json:"lostVersion,omitempty"`
	BuiltInMigrationFailed bool    `json:"builtInMigrationFailed,omitempty"`
	Faults                 []fault `json:"faults,omitempty"`
	Command                string  `json:"command,omitempty"`
}

type fault struct {
	Reason    string `json:"reason"`
	Message   string `json:"message"`
	Suspected bool   `json:"suspected,omitempty"`
}

type oldManager struct {
	Manager string `json:"manager"`
	Version string `json:"version"`
	Objects int    `json:"objects"`
	Removed bool   `json:"removed,omitempty"`
}

type serversStatus struct {
	Live     int            `json:"live"`
	Reached  []serverStatus `json:"reached,omitempty"`
	NotReady []notReady     `json:"notReady,omitempty"`
	Disagree bool           `json:"disagree,omitempty"`
	Gap      string         `json:"gap,omitempty"`
	// MissingFlag has a sentence, with the remedy, for each server that needs --encryption-provider-config.
	MissingFlag []string `json:"missingEncryptionFlag,omitempty"`
}

type serverStatus struct {
	Name          string   `json:"name"`
	Encrypts      bool     `json:"encrypts"`
	ConfigHash    string   `json:"configHash,omitempty"`
	KeysWritten   []string `json:"keysWritten,omitempty"`
	KMSKeyIDs     []string `json:"kmsKeyIDHashes,omitempty"`
	FailedReloads int      `json:"failedReloads,omitempty"`
	printer.ServerSettings
}

// NewOutput returns the output for a result.
func NewOutput(result status.Result, commandLine verdict.CommandLine) Output {
	out := Output{
		CRDsChecked: len(result.CRDs),
		CRDs:        []crdStatus{},
		Migrations:  []printer.Migration{},
		APIServers:  newServersStatus(result, commandLine),
		Warnings:    result.Warnings,
		crdsUnread:  result.CRDsUnread,
		untried:     result.Untried,
	}
	for _, failed := range result.Unlistable {
		out.Unlistable = append(out.Unlistable, unlistable{Resource: failed.Resource, Error: failed.Error})
	}
	for _, diagnosis := range result.CRDs {
		crd := newCRDStatus(diagnosis, commandLine)
		if diagnosis.NeedsMigration() && !diagnosis.BeingDeleted {
			out.NeedsMigration = true
			if diagnosis.CanBeMigrated() {
				out.stale++
			}
		}
		hasTrouble := crd.Error != "" || len(crd.Faults) > 0
		if hasTrouble || diagnosis.NeedsMigration() || len(crd.OldManagers) > 0 {
			out.CRDs = append(out.CRDs, crd)
		}
	}
	for _, object := range result.Migrations {
		out.Migrations = append(out.Migrations, printer.NewMigration(migrate.FromObject(&object)))
	}
	return out
}

// addRotation adds no warning where the Leases could not be read for the API servers either.
func (o *Output) addRotation(found *rotate.Unfinished, err error) {
	switch {
	case found != nil:
		o.Rotation = &rotation{Host: found.Host, File: found.Path, Since: found.Since.UTC().Format(time.RFC3339)}
	case err != nil && o.APIServers.Gap == "":
		o.Warnings = append(o.Warnings, "it is not known whether a key rotation is unfinished: "+apierror.Message(err))
	}
}

func newCRDStatus(diagnosis crdcheck.Diagnosis, commandLine verdict.CommandLine) crdStatus {
	crd := crdStatus{
		Name:                   diagnosis.Name,
		StorageVersion:         diagnosis.StorageVersion,
		OldVersions:            diagnosis.OldVersions,
		Objects:                diagnosis.Objects,
		Error:                  diagnosis.Error,
		LostVersion:            diagnosis.LostVersion,
		BuiltInMigrationFailed: diagnosis.BuiltInMigrationFailed,
	}
	for _, manager := range diagnosis.OldManagers {
		crd.OldManagers = append(crd.OldManagers, oldManager(manager))
	}
	for _, finding := range diagnosis.Faults() {
		crd.Faults = append(crd.Faults, fault{
			Reason:    string(finding.Kind),
			Message:   finding.Message,
			Suspected: finding.Verdict == verdict.Unknown,
		})
	}
	// A repair would let the deletion run, and that is never the first advice.
	if diagnosis.NeedsRepair() && !diagnosis.BeingDeleted {
		crd.Command = commandLine("repair", diagnosis.Name)
	}
	return crd
}

func newServersStatus(result status.Result, commandLine verdict.CommandLine) serversStatus {
	servers := serversStatus{Live: result.Servers.Live, Disagree: result.Servers.Disagree, Gap: result.Servers.Gap}
	for _, finding := range result.MissingFlag() {
		servers.MissingFlag = append(servers.MissingFlag, finding.Describe(commandLine))
	}
	for _, server := range result.Servers.NotReady {
		servers.NotReady = append(servers.NotReady, notReady{Name: server.Name, Checks: server.Checks})
	}
	for _, server := range result.Servers.Reached {
		servers.Reached = append(servers.Reached, serverStatus{
			Name:           server.Name,
			Encrypts:       server.Encrypts,
			ConfigHash:     server.ConfigHash,
			KeysWritten:    server.KeysWritten,
			KMSKeyIDs:      server.KMSKeyIDHashes,
			FailedReloads:  server.FailedReloads,
			ServerSettings: printer.NewServerSettings(server.StartedAt, server.Settings),
		})
	}
	return servers
}

// problems has a few words for each thing that needs attention.
func (o Output) problems() []string {
	details := slices.Clone(o.APIServers.MissingFlag)
	for _, server := range o.APIServers.NotReady {
		details = append(details, server.Name+" is not ready")
	}
	for _, u := range o.Unlistable {
		details = append(details, u.Resource+" cannot be listed")
	}
	for _, crd := range o.CRDs {
		if len(crd.Faults) > 0 {
			details = append(details, crd.Name+": "+crd.Faults[0].Message)
		}
	}
	if o.Rotation != nil {
		details = append(details, "a key rotation is unfinished")
	}
	if o.APIServers.Disagree {
		details = append(details, "the API servers have different keys")
	}
	return details
}

// Summary implements printer.Row.
func (o Output) Summary() (state, detail string) {
	switch problems := o.problems(); {
	case len(problems) > 0:
		return "NeedsAttention", printer.First(problems)
	case o.NeedsMigration:
		return "NeedsMigration", fmt.Sprintf("%d of %s to migrate", o.stale, safetext.Counted(o.CRDsChecked, "CRD"))
	case o.untried:
		return "Unknown", "not every resource could be tried"
	case o.incomplete():
		return "Unknown", "not every CRD could be read"
	}
	return "Current", fmt.Sprintf("no CRD has an old stored version (%d checked)", o.CRDsChecked)
}

func (o Output) incomplete() bool {
	return o.crdsUnread || slices.ContainsFunc(o.CRDs, func(crd crdStatus) bool { return crd.Error != "" })
}

func (o Output) unhealthy() bool {
	return o.untried || len(o.Unlistable)+len(o.APIServers.NotReady)+len(o.APIServers.MissingFlag) > 0
}

// needsRepair counts the faults that are only suspected if orMay is set.
func (o Output) needsRepair(orMay bool) bool {
	return slices.ContainsFunc(o.CRDs, func(crd crdStatus) bool {
		return slices.ContainsFunc(crd.Faults, func(f fault) bool { return orMay || !f.Suspected })
	})
}
