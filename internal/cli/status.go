package cli

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/internal/preflight"
	"github.com/svm-controller/svm-controller/internal/svmclient"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

func newStatusCommand(a *app) *cobra.Command {
	var format outputFormat
	var gate bool
	cmd := &cobra.Command{
		Use:               "status",
		Short:             "Show what needs migrating, what is running, and what the API servers say",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			result, err := a.status(cmd.Context())
			if err != nil {
				return err
			}
			if err := a.print(format, result); err != nil || !gate {
				return err
			}
			return exitWith(result.exitCode())
		},
	}
	cmd.Flags().BoolVar(&gate, "exit-code", false, "Exit with 1 if a CRD needs migrating, and with 3 if some could not be read.")
	format.addFlag(cmd)
	return cmd
}

type statusResult struct {
	NeedsMigration bool               `json:"needsMigration"`
	CRDsChecked    int                `json:"crdsChecked"`
	CRDs           []preflight.Stored `json:"crds"`       // Only those with something to say.
	Migrations     []migration        `json:"migrations"` // Unfinished, or failed with no success since.
	APIServers     serversStatus      `json:"apiServers"`
	Warnings       []string           `json:"warnings,omitempty"`
}

func (a *app) status(ctx context.Context) (*statusResult, error) {
	cluster, err := connect(a, preflight.New)
	if err != nil {
		return nil, err
	}
	survey, err := cluster.Survey(ctx)
	if err != nil {
		return nil, err
	}
	result := &statusResult{CRDsChecked: len(survey), CRDs: []preflight.Stored{}, Migrations: []migration{}}
	for _, crd := range survey {
		result.NeedsMigration = result.NeedsMigration || crd.NeedsMigration()
		if crd.NeedsMigration() || len(crd.OldManagers) > 0 || crd.Error != "" {
			result.CRDs = append(result.CRDs, crd)
		}
	}
	client, err := connect(a, svmclient.New)
	if err != nil {
		return nil, err
	}
	if list, err := client.List(ctx, metav1.ListOptions{}); err == nil {
		result.Migrations = openMigrations(list.Items)
	} else if !apierrors.IsNotFound(err) {
		result.Warnings = append(result.Warnings, "submitted migrations could not be read: "+err.Error())
	}
	result.APIServers = a.serversStatus(ctx)
	return result, ctx.Err()
}

// openMigrations leaves out successes, and failures that a later success has made good.
func openMigrations(objects []svmv1.StorageVersionMigration) []migration {
	open := []migration{}
	for _, object := range objects {
		madeGood := slices.ContainsFunc(objects, func(other svmv1.StorageVersionMigration) bool {
			whole := len(other.Spec.Namespaces) == 0 || slices.Equal(other.Spec.Namespaces, object.Spec.Namespaces)
			return other.Status.Phase == svmv1.PhaseSucceeded && whole && (!other.Spec.DryRun || object.Spec.DryRun) &&
				other.Spec.Resource.GroupResource() == object.Spec.Resource.GroupResource() &&
				(other.Spec.RetryOf == object.Name || object.CreationTimestamp.Before(&other.CreationTimestamp))
		})
		if phase := object.Status.Phase; !phase.Finished() || phase == svmv1.PhaseFailed && !madeGood {
			open = append(open, fromObject(&object))
		}
	}
	return open
}

func (r *statusResult) exitCode() int {
	switch {
	case r.NeedsMigration:
		return exitFailed
	case slices.ContainsFunc(r.CRDs, func(crd preflight.Stored) bool { return crd.Error != "" }):
		return exitUnknown
	}
	return exitOK
}

func (r *statusResult) writeText(p *page) {
	if rows := r.rows(); len(rows) > 0 {
		p.table([]string{"RESOURCE", "STORAGE", "OLD STORED", "OBJECTS", "MANAGERS ON OLD VERSIONS", "MIGRATION"}, rows)
		p.blank()
	}
	r.APIServers.writeText(p)
	stale := 0
	for _, crd := range r.CRDs {
		if crd.NeedsMigration() {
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
func describeManagers(managers []preflight.OldManager) string {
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
