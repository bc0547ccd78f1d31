package status

import (
	"fmt"
	"slices"

	"github.com/svm-controller/svm-controller/internal/cli/printer"
	crdcheck "github.com/svm-controller/svm-controller/internal/crds/check"
	"github.com/svm-controller/svm-controller/internal/migrate"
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
	Warnings       []string            `json:"warnings,omitempty"`

	stale      int // CRDs that need migrating
	crdsUnread bool
	untried    bool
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
func NewOutput(r status.Result, commandLine verdict.CommandLine) Output {
	o := Output{CRDsChecked: len(r.CRDs), CRDs: []crdStatus{}, Migrations: []printer.Migration{}, Warnings: r.Warnings, crdsUnread: r.CRDsUnread, untried: r.Untried}
	for _, u := range r.Unlistable {
		o.Unlistable = append(o.Unlistable, unlistable{u.Resource, u.Error})
	}
	for _, c := range r.CRDs {
		crd := crdStatus{Name: c.Name, StorageVersion: c.StorageVersion, OldVersions: c.OldVersions, Objects: c.Objects, Error: c.Error}
		crd.LostVersion, crd.BuiltInMigrationFailed = c.LostVersion, c.BuiltInMigrationFailed
		for _, m := range c.OldManagers {
			crd.OldManagers = append(crd.OldManagers, oldManager{Manager: m.Manager, Version: m.Version, Objects: m.Objects, Removed: m.Removed})
		}
		for _, f := range c.Faults() {
			crd.Faults = append(crd.Faults, fault{Reason: f.Reason, Message: f.Message, Suspected: f.Suspected})
		}
		// A repair would let the deletion run, and that is never the first advice.
		beingDeleted := slices.ContainsFunc(crd.Faults, func(f fault) bool { return f.Reason == string(crdcheck.ReasonBeingDeleted) })
		if len(crd.Faults) > 0 && !beingDeleted {
			crd.Command = commandLine("repair", c.Name)
		}
		if c.NeedsMigration() && !beingDeleted {
			o.NeedsMigration, o.stale = true, o.stale+1
		}
		if c.NeedsMigration() || len(c.OldManagers) > 0 || c.Error != "" || len(crd.Faults) > 0 {
			o.CRDs = append(o.CRDs, crd)
		}
	}
	for _, object := range r.Migrations {
		o.Migrations = append(o.Migrations, printer.NewMigration(migrate.FromObject(&object)))
	}
	o.APIServers = serversStatus{Live: r.Servers.Live, Disagree: r.Servers.Disagree, Gap: r.Servers.Gap}
	for _, finding := range r.MissingFlag() {
		o.APIServers.MissingFlag = append(o.APIServers.MissingFlag, finding.Describe(commandLine))
	}
	for _, s := range r.Servers.NotReady {
		o.APIServers.NotReady = append(o.APIServers.NotReady, notReady{s.Name, s.Checks})
	}
	for _, s := range r.Servers.Reached {
		o.APIServers.Reached = append(o.APIServers.Reached, serverStatus{
			Name: s.Name, Encrypts: s.Encrypts, ConfigHash: s.ConfigHash, KeysWritten: s.KeysWritten, KMSKeyIDs: s.KMSKeyIDHashes, FailedReloads: s.FailedReloads,
			ServerSettings: printer.NewServerSettings(s.StartedAt, s.Settings),
		})
	}
	return o
}

// Summary implements printer.Row.
func (o Output) Summary() (state, detail string) {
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
	if o.APIServers.Disagree {
		details = append(details, "the API servers have different keys")
	}
	switch {
	case len(details) > 0:
		return "NeedsAttention", printer.First(details)
	case o.NeedsMigration:
		return "NeedsMigration", fmt.Sprintf("%d of %s to migrate", o.stale, printer.Counted(o.CRDsChecked, "CRD"))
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

func (o Output) needsRepair(orMay bool) bool {
	return slices.ContainsFunc(o.CRDs, func(crd crdStatus) bool {
		return slices.ContainsFunc(crd.Faults, func(f fault) bool { return orMay || !f.Suspected })
	})
}
