// Package repair is kubectl svm repair.
package repair

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/svm-controller/svm-controller/internal/cli/command"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/crds/apply"
	"github.com/svm-controller/svm-controller/internal/crds/manifests"
)

type options struct {
	names  []string
	all    bool
	files  command.CRDFiles
	change command.CRDChangeFlags

	allowDeletion bool
}

// New returns the command.
func New(env command.Env) *cobra.Command {
	o := &options{}
	cmd := &cobra.Command{
		Use:   "repair (RESOURCE... | --all) [-f PATH]",
		Short: "Mend what an earlier change of a CRD has broken",
		Long: `Mend objects that are stored in a version which their CRD has lost, a storedVersions that
is wrong, a conversion webhook that is gone for good, and managedFields, ownerReferences
and Helm records that name a version which is gone. A healthy CRD is left alone.`,
		Example: `  kubectl svm repair --all --dry-run
  kubectl svm repair widgets.example.com -f old-release/`,
		ValidArgsFunction: env.CompleteResources(),
	}
	cmd.Flags().BoolVar(&o.all, "all", false, "Repair every CRD that needs it, but switch no conversion webhook off.")
	cmd.Flags().BoolVar(&o.allowDeletion, "allow-deletion", false,
		"Go on although that lets a CRD's pending deletion run, which deletes every object.")
	o.files.AddFlags(cmd.Flags(), "An older release's CRDs, from which to put a lost version back")
	o.change.AddFlags(env, cmd)
	return env.Bind(cmd, command.Steps{Complete: o.Complete, Run: o.Run})
}

func (o *options) Complete(cmd *cobra.Command, args []string) error {
	if o.all == (len(args) > 0) {
		return errors.New("say what to repair in one way: RESOURCE... or --all")
	}
	for _, arg := range args {
		o.names = append(o.names, strings.Split(arg, ",")...)
	}
	err := errors.Join(o.change.Complete(cmd), command.NotEmpty(cmd, "filename"))
	if err != nil || !o.files.Given() {
		return err
	}
	if err := o.files.Read(cmd); err != nil || len(o.files.Found.CRDs) > 0 {
		return err
	}
	return manifests.ErrNoCRD
}

func (o *options) Run(cmd *cobra.Command, clients *cluster.Clients) (printer.Result, error) {
	return o.change.Run(cmd, "Repaired", func(ctx context.Context, options apply.Options) (apply.Result, error) {
		options.AllowDeletion = o.allowDeletion
		return apply.Repair(ctx, clients, apply.RepairOptions{Options: options, Names: o.names, Older: o.files.Found.CRDs})
	})
}
