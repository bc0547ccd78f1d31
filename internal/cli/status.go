package cli

import (
	"context"
	"slices"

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
	NeedsMigration bool          `json:"needsMigration"`
	CRDsChecked    int           `json:"crdsChecked"`
	CRDs           []crdStatus   `json:"crds"`       // Only those with something to say.
	Migrations     []migration   `json:"migrations"` // Unfinished, or failed with no success since.
	APIServers     serversStatus `json:"apiServers"`
	Warnings       []string      `json:"warnings,omitempty"`
}

type crdStatus struct {
	Name           string       `json:"name"`
	StorageVersion string       `json:"storageVersion"`
	OldVersions    []string     `json:"oldStoredVersions,omitempty"`
	Objects        int          `json:"objects"`
	OldManagers    []oldManager `json:"oldManagers,omitempty"`
	Error          string       `json:"error,omitempty"`

	needsMigration bool
}

type oldManager struct {
	Manager string `json:"manager"`
	Version string `json:"version"`
	Objects int    `json:"objects"`
	Removed bool   `json:"removed,omitempty"`
}

func newCRDStatus(crd preflight.Stored) crdStatus {
	out := crdStatus{Name: crd.Name, StorageVersion: crd.StorageVersion, OldVersions: crd.OldVersions, Objects: crd.Objects, Error: crd.Error, needsMigration: crd.NeedsMigration()}
	for _, m := range crd.OldManagers {
		out.OldManagers = append(out.OldManagers, oldManager{Manager: m.Manager, Version: m.Version, Objects: m.Objects, Removed: m.Removed})
	}
	return out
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
	result := &statusResult{CRDsChecked: len(survey), CRDs: []crdStatus{}, Migrations: []migration{}}
	for _, crd := range survey {
		result.NeedsMigration = result.NeedsMigration || crd.NeedsMigration()
		if crd.NeedsMigration() || len(crd.OldManagers) > 0 || crd.Error != "" {
			result.CRDs = append(result.CRDs, newCRDStatus(crd))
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
	case slices.ContainsFunc(r.CRDs, func(crd crdStatus) bool { return crd.Error != "" }):
		return exitUnknown
	}
	return exitOK
}
