// Package cli holds the commands of kubectl svm and their printing.
package cli

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/version"
)

// Environment is what the commands know of the process around them.
// Results go to Out, and progress to ErrOut.
type Environment struct {
	genericiooptions.IOStreams
	Clock  clock.WithTicker
	Getenv func(name string) string
}

// app is handed to every command.
type app struct {
	Environment
	kubeconfig *genericclioptions.ConfigFlags
}

// Run runs the command line in args, program name first, and returns the exit code.
// Cancelling ctx asks for a clean stop.
func Run(ctx context.Context, args []string, env Environment) int {
	a := &app{Environment: env, kubeconfig: genericclioptions.NewConfigFlags(false)}
	root := newRootCommand(a)
	root.SetArgs(commandLine(args))

	// Whatever cobra refuses before a command starts is wrong usage.
	otherwise := exitUsage
	for _, command := range root.Commands() {
		if run := command.RunE; run != nil {
			command.RunE = func(cmd *cobra.Command, args []string) error {
				otherwise = exitUnknown
				return run(cmd, args)
			}
		}
	}
	// Library logs would tear the progress display, and what matters in them is in the result.
	command, err := root.ExecuteContextC(klog.NewContext(ctx, logr.Discard()))
	if err == nil {
		return exitOK
	}
	if ctx.Err() != nil {
		otherwise = exitInterrupted
	}
	if err.Error() != "" {
		fmt.Fprintf(env.ErrOut, "error: %s\n", safeLines(err.Error()))
	}
	if otherwise == exitUsage {
		fmt.Fprintf(env.ErrOut, "See '%s --help'.\n", command.CommandPath())
	}
	return exitCode(err, otherwise)
}

// commandLine drops the program name. kubectl completes a plugin's arguments by running
// kubectl_complete-svm, so a link of that name to this program completes instead of running.
func commandLine(args []string) []string {
	if strings.HasPrefix(filepath.Base(args[0]), "kubectl_complete-") {
		return append([]string{cobra.ShellCompRequestCmd}, args[1:]...)
	}
	return args[1:]
}

func newRootCommand(a *app) *cobra.Command {
	root := &cobra.Command{
		Use:   "kubectl-svm",
		Short: "Rewrite stored objects in the current storage version and under the current key",
		Long: `Rewrite stored objects in the current storage version and under the current key.

Exit codes: 0 done or safe; 1 failed, blocked or unsafe; 2 wrong usage or
unreadable input; 3 could not be determined; 130 interrupted.`,
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl svm"},
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetIn(a.In)
	root.SetOut(a.Out)
	root.SetErr(a.ErrOut)

	// The kubeconfig's namespace must never narrow a migration, and cached discovery would hide a new version.
	a.kubeconfig.Namespace, a.kubeconfig.CacheDir = nil, nil
	a.kubeconfig.AddFlags(root.PersistentFlags())

	root.AddCommand(newStatusCommand(a), newMigrateCommand(a), newWaitCommand(a), newRetryCommand(a), newCheckCommand(a), newVerifyCommand(a))
	return root
}

// restConfig returns a new copy of the connection that the kubeconfig flags describe.
func (a *app) restConfig() (*rest.Config, error) {
	config, err := a.kubeconfig.ToRESTConfig()
	if err != nil {
		return nil, usageError(err)
	}
	config.UserAgent = version.UserAgent("kubectl-svm")
	config.QPS = -1 // The engine paces itself, and the other commands make few requests.
	config.WarningHandler = rest.NoWarnings{}
	return config, nil
}

// connect builds a client with the connection that the kubeconfig flags describe.
func connect[Client any](a *app, build func(*rest.Config) (Client, error)) (Client, error) {
	config, err := a.restConfig()
	if err != nil {
		var zero Client
		return zero, err
	}
	return build(config)
}
