// Package cli is the command line of kubectl svm. Each command has a package below it.
package cli

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/svm-controller/svm-controller/internal/cli/check"
	"github.com/svm-controller/svm-controller/internal/cli/command"
	"github.com/svm-controller/svm-controller/internal/cli/inspect"
	"github.com/svm-controller/svm-controller/internal/cli/migrate"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/cli/repair"
	"github.com/svm-controller/svm-controller/internal/cli/retry"
	"github.com/svm-controller/svm-controller/internal/cli/rotate"
	"github.com/svm-controller/svm-controller/internal/cli/status"
	"github.com/svm-controller/svm-controller/internal/cli/upgrade"
	"github.com/svm-controller/svm-controller/internal/cli/verify"
	"github.com/svm-controller/svm-controller/internal/cli/wait"
	"github.com/svm-controller/svm-controller/internal/version"
)

// Environment is what the commands know of the process around them.
type Environment = printer.Printer

// Run runs the command line in args, program name first, and returns the exit code. Cancelling ctx asks for a clean stop.
func Run(ctx context.Context, args []string, env Environment) int {
	root := newRootCommand(env)
	root.SetArgs(args[1:])
	// kubectl completes a plugin's arguments by running kubectl_complete-svm, so a link of that name to this program completes.
	if strings.HasPrefix(filepath.Base(args[0]), "kubectl_complete-") {
		root.SetArgs(append([]string{cobra.ShellCompRequestCmd}, args[1:]...))
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return command.ExitOK
	}
	env.Error(err)
	if exit, started := errors.AsType[command.Exit](err); started {
		return exit.Code
	}
	if ctx.Err() != nil {
		return command.ExitInterrupted
	}
	// Whatever cobra refuses before a command starts is wrong usage.
	fmt.Fprintf(env.ErrOut, "See '%s --help'.\n", cmd.CommandPath())
	return command.ExitUsage
}

func newRootCommand(process Environment) *cobra.Command {
	root := &cobra.Command{
		Use:   "kubectl-svm",
		Short: "Rewrite stored objects in the current storage version and under the current key",
		Example: `  kubectl svm status
  kubectl svm inspect
  kubectl svm check -f crds/
  kubectl svm rotate --encryption-config encryption.yaml --dry-run`,
		Long: `Exit codes: 0 done or safe; 1 failed, blocked or unsafe; 2 wrong usage or
unreadable input; 3 could not be determined; 130 interrupted.`,
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl svm"},
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetHelpFunc(func(cmd *cobra.Command, _ []string) { writeHelp(cmd.OutOrStdout(), cmd) })
	root.SetIn(process.In)
	root.SetOut(process.Out)
	root.SetErr(process.ErrOut)
	env := command.NewEnv(process, root.PersistentFlags())
	root.AddCommand(
		status.New(env),
		migrate.New(env),
		wait.New(env),
		retry.New(env),
		check.New(env),
		verify.New(env),
		inspect.New(env),
		rotate.New(env),
		upgrade.New(env),
		repair.New(env),
	)
	return root
}
