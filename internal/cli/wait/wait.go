// Package wait is kubectl svm wait.
package wait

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
		Use:               "wait NAME...",
		Short:             "Follow submitted migrations until all succeed or one fails",
		Example:           "  kubectl svm wait rotate-secrets --timeout=30m",
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: env.CompleteMigrations(),
	}
	timeout := cmd.Flags().Duration("timeout", 0, "Give up with exit code 3 after this long. The migrations carry on. 0 waits for ever.")
	return env.Bind(cmd, command.Steps{Run: func(cmd *cobra.Command, clients *cluster.Clients) (printer.Result, error) {
		migrations, err := migrate.Get(cmd.Context(), clients, cmd.Flags().Args())
		if err != nil {
			return nil, err
		}
		return env.Follow(cmd, clients, migrations, *timeout, printer.Migrations{})
	}})
}
