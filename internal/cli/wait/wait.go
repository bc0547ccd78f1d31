// Package wait is kubectl svm wait.
package wait

import (
	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/internal/cli/command"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/internal/svmclient"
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
	return env.Bind(cmd, command.Steps{Run: func(cmd *cobra.Command, config *rest.Config) (printer.Result, error) {
		client, err := svmclient.New(config)
		if err != nil {
			return nil, err
		}
		migrations, err := migrate.Get(cmd.Context(), client, cmd.Flags().Args())
		if err != nil {
			return nil, err
		}
		return env.Follow(cmd, client, migrations, *timeout, printer.Migrations{})
	}})
}
