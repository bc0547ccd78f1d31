package cli

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/svm-controller/svm-controller/internal/apiservers"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

func (r *statusResult) writeText(p *page) {
	if rows := r.rows(); len(rows) > 0 {
		p.table([]string{"RESOURCE", "STORAGE", "OLD STORED", "OBJECTS", "MANAGERS ON OLD VERSIONS", "MIGRATION"}, rows)
		p.blank()
	}
	r.APIServers.writeText(p)
	stale := 0
	for _, crd := range r.CRDs {
		if crd.needsMigration {
			stale++
		}
		if crd.Error != "" {
			p.coloredf(yellow, "Warning: the objects of %s could not be read: %s", crd.Name, crd.Error)
		}
	}
	for _, warning := range r.Warnings {
		p.coloredf(yellow, "Warning: %s", warning)
	}
	for _, m := range r.Migrations {
		if m.Reason != svmv1.ReasonRewriting {
			p.linef("%s: %s: %s", m.Name, m.Reason, m.Message)
		}
	}
	if stale == 0 {
		p.coloredf(green, "No CRD has an old stored version (%d checked).", r.CRDsChecked)
	} else {
		p.coloredf(yellow, "%d of %s to migrate. Run:", stale, counted(r.CRDsChecked, "CRD"))
		p.command("kubectl svm migrate --stale")
	}
}

func (r *statusResult) rows() [][]string {
	var submitted grouped
	for _, m := range r.Migrations {
		submitted.add(m.Resource, strings.TrimSpace(fmt.Sprintf("%s %s %s", m.Name, m.Phase, m.Progress)))
	}
	list := func(items []string) string { return cell(true, strings.Join(items, ", ")) }
	var rows [][]string
	for _, crd := range r.CRDs {
		rows = append(rows, []string{
			crd.Name, crd.StorageVersion, list(crd.OldVersions), cell(crd.Error == "", strconv.Itoa(crd.Objects)),
			describeManagers(crd.OldManagers), list(submitted.names[crd.Name]),
		})
		delete(submitted.names, crd.Name)
	}
	for _, resource := range submitted.texts {
		if names := submitted.names[resource]; names != nil {
			rows = append(rows, []string{resource, none, none, none, none, list(names)})
		}
	}
	return rows
}

// describeManagers returns, for example, "v1alpha2: flux, helm".
func describeManagers(managers []oldManager) string {
	var byVersion grouped
	for _, manager := range managers {
		version := manager.Version
		if manager.Removed {
			version += " (removed)"
		}
		byVersion.add(version, manager.Manager)
	}
	var parts []string
	for _, version := range byVersion.texts {
		names := byVersion.names[version]
		parts = append(parts, version+": "+examples(names, len(names)))
	}
	return cell(true, strings.Join(parts, "; "))
}

func (s serversStatus) writeText(p *page) {
	if slices.ContainsFunc(s.Reached, func(server serverStatus) bool { return server.Encrypts }) {
		var rows [][]string
		for _, server := range s.Reached {
			rows = append(rows, []string{
				server.Name, cell(server.ConfigHash != "", apiservers.ShortHash(server.ConfigHash)),
				cell(true, strings.Join(server.KeysWritten, ", ")), strconv.Itoa(server.FailedReloads),
			})
		}
		p.table([]string{"API SERVER", "ENCRYPTION CONFIG", "KEYS WRITTEN SINCE START", "FAILED RELOADS"}, rows)
		p.linef("kubectl svm verify counts the objects under each key.")
	} else if len(s.Reached) > 0 {
		p.linef("%s reached, with no sign of encryption at rest.", counted(len(s.Reached), "API server"))
	}
	if s.Disagree {
		p.coloredf(yellow, "Warning: the API servers have different encryption configurations or KMS keys.")
	}
	if s.Gap != "" {
		p.coloredf(yellow, "Not every API server could be checked: %s", s.Gap)
	}
}
