// Package retry is kubectl svm retry.
package retry

import (
	"github.com/spf13/cobra"

	"github.com/svm-controller/svm-controller/internal/cli/command"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/migrate"
)

// New returns the command.
func New(env command.Env) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "retry NAME",
		Short:             "Submit a failed migration again, without redoing its finished work",
		Example:           "  kubectl svm retry deployments-x7k2p --mutation=Allow --wait",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: env.CompleteMigrations(),
	}
	var submit command.SubmitFlags
	var changes command.SpecFlags
	submit.AddFlags(cmd.Flags())
	changes.AddFlags(cmd)
	return env.Bind(cmd, command.Steps{Run: func(cmd *cobra.Command, clients *cluster.Clients) (printer.Result, error) {
		failed, err := migrate.Get(cmd.Context(), clients, cmd.Flags().Args())
		if err != nil {
			return nil, err
		}
		next, err := failed[0].Retry()
		if err != nil {
			return nil, err
		}
		if err := changes.ApplyTo(&next.Spec, cmd.Flags().Changed); err != nil {
			return nil, err
		}
		return env.Submit(cmd, clients, migrate.Migrations{next}, submit, printer.Migrations{})
	}})
}
