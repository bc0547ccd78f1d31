package status

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/encryption"
	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/internal/status"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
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
}

type serverStatus struct {
	Name          string   `json:"name"`
	Encrypts      bool     `json:"encrypts"`
	ConfigHash    string   `json:"configHash,omitempty"`
	KeysWritten   []string `json:"keysWritten,omitempty"`
	KMSKeyIDs     []string `json:"kmsKeyIDHashes,omitempty"`
	FailedReloads int      `json:"failedReloads,omitempty"`
}

// NewOutput returns the output for a result.
func NewOutput(r status.Result) Output {
	o := Output{CRDsChecked: len(r.CRDs), CRDs: []crdStatus{}, Migrations: []printer.Migration{}, Warnings: r.Warnings, crdsUnread: r.CRDsUnread}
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
			crd.Faults, crd.Command = append(crd.Faults, fault{f.Reason, f.Message, f.Suspected}), "kubectl svm repair "+c.Name
		}
		if c.NeedsMigration() {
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
	for _, s := range r.Servers.NotReady {
		o.APIServers.NotReady = append(o.APIServers.NotReady, notReady{s.Name, s.Checks})
	}
	for _, s := range r.Servers.Reached {
		o.APIServers.Reached = append(o.APIServers.Reached, serverStatus{
			Name: s.Name, Encrypts: s.Encrypts, ConfigHash: s.ConfigHash, KeysWritten: s.KeysWritten, KMSKeyIDs: s.KMSKeyIDHashes, FailedReloads: s.FailedReloads,
		})
	}
	return o
}

func (o Output) WriteText(p *printer.Page) {
	if rows := o.rows(); len(rows) > 0 {
		p.Table([]string{"RESOURCE", "STORAGE", "OLD STORED", "OBJECTS", "MANAGERS ON OLD VERSIONS", "MIGRATION"}, rows)
		p.Blank()
	}
	o.APIServers.writeText(p)
	for _, crd := range o.CRDs {
		crd.writeWarnings(p)
	}
	p.Warnings(o.Warnings...)
	for _, m := range o.Migrations {
		if m.Reason != svmv1.ReasonRewriting {
			p.Linef("%s: %s: %s", m.Name, m.Reason, m.Message)
		}
	}
	o.writeFaults(p)
	switch {
	case o.stale > 0:
		p.Coloredf(printer.Yellow, "%d of %s to migrate. Run:", o.stale, printer.Counted(o.CRDsChecked, "CRD"))
		p.Command("kubectl svm migrate --stale")
	case o.incomplete():
		p.Coloredf(printer.Yellow, "Not every CRD could be read, so it is not known whether one needs migrating.")
	case o.unhealthy(), o.needsRepair(true):
	default:
		p.Coloredf(printer.Green, "No CRD has an old stored version (%d checked).", o.CRDsChecked)
	}
}

func (o Output) incomplete() bool {
	return o.crdsUnread || slices.ContainsFunc(o.CRDs, func(crd crdStatus) bool { return crd.Error != "" })
}

func (o Output) unhealthy() bool { return len(o.Unlistable)+len(o.APIServers.NotReady) > 0 }

func (o Output) writeFaults(p *printer.Page) {
	for _, server := range o.APIServers.NotReady {
		p.Coloredf(printer.Red, "Not ready: %s fails %s.", server.Name, strings.Join(server.Checks, ", "))
	}
	for _, u := range o.Unlistable {
		p.Coloredf(printer.Red, "%s cannot be listed: %s", u.Resource, u.Error)
	}
	if o.unhealthy() {
		p.Linef("To see which stored values cannot be read, and which key or version they need, run:")
		p.Command("kubectl svm inspect --etcd-servers URL --encryption-config FILE")
	}
}

func (o Output) needsRepair(orMay bool) bool {
	return slices.ContainsFunc(o.CRDs, func(crd crdStatus) bool {
		return slices.ContainsFunc(crd.Faults, func(f fault) bool { return orMay || !f.Suspected })
	})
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
			crd.Name, crd.StorageVersion, list(crd.OldVersions), printer.Number(crd.Error == "", crd.Objects),
			describeManagers(crd.OldManagers), list(submitted.Names[crd.Name]),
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
	if slices.ContainsFunc(s.Reached, func(server serverStatus) bool { return server.Encrypts }) {
		var rows [][]string
		for _, server := range s.Reached {
			rows = append(rows, []string{
				server.Name, printer.OrNone(encryption.ShortHash(server.ConfigHash)),
				printer.OrNone(strings.Join(server.KeysWritten, ", ")), strconv.Itoa(server.FailedReloads),
			})
		}
		p.Table([]string{"API SERVER", "ENCRYPTION CONFIG", "KEYS WRITTEN SINCE START", "FAILED RELOADS"}, rows)
		p.Linef("kubectl svm verify counts the objects under each key.")
	} else if len(s.Reached) > 0 {
		p.Linef("%s reached, with no sign of encryption at rest.", printer.Counted(len(s.Reached), "API server"))
	}
	if s.Disagree {
		p.Warnings("the API servers have different encryption configurations or KMS keys.")
	}
	if s.Gap != "" {
		p.Coloredf(printer.Yellow, "Not every API server could be checked: %s", s.Gap)
	}
}
