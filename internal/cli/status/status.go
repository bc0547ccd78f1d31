// Package status is kubectl svm status.
package status

import (
	"github.com/spf13/cobra"

	"github.com/svm-controller/svm-controller/internal/cli/command"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/keys/rotate"
	"github.com/svm-controller/svm-controller/internal/status"
)

// New returns the command.
func New(env command.Env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show what needs migrating, what is running, and what the API servers say",
		Example: `  kubectl svm status
  kubectl svm status --all-contexts --exit-code`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	gate := cmd.Flags().Bool("exit-code", false,
		"Exit with 1 if a CRD needs migrating or repair, and with 3 if something cannot be listed, "+
			"or an API server is not ready or lacks its encryption flag.")
	run := func(cmd *cobra.Command, clients *cluster.Clients) (printer.Result, error) {
		result, err := status.Run(cmd.Context(), clients)
		if err != nil {
			return nil, err
		}
		out := NewOutput(result, command.CommandLine(cmd))
		out.addRotation(rotate.FindUnfinished(cmd.Context(), clients))
		if !*gate {
			return out, nil
		}
		return out, out.exit()
	}
	return env.Bind(cmd, command.Steps{ManyClusters: true, Run: run})
}

// exit is how the command ends with --exit-code.
func (o Output) exit() error {
	switch {
	case o.NeedsMigration:
		return command.Exit{Code: command.ExitFailed}
	case o.incomplete() || o.unhealthy():
		return command.Exit{Code: command.ExitUnknown}
	case o.needsRepair(false):
		return command.Exit{Code: command.ExitFailed}
	}
	return nil
}
