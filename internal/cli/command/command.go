// Package command has what the commands share: the connection, the steps of a run, exit codes and common flags.
package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/internal/cli/cmdline"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/internal/verdict"
	"github.com/svm-controller/svm-controller/internal/version"
)

// Exit codes are part of the public surface.
const (
	ExitOK          = 0   // done, or safe
	ExitFailed      = 1   // failed, blocked or unsafe
	ExitUsage       = 2   // wrong usage or unreadable input
	ExitUnknown     = 3   // could not be determined
	ExitInterrupted = 130 // stopped by a signal
)

// Exit is an error that chooses the exit code. Cause is nil when the printed result has said it all.
type Exit struct {
	Code  int
	Cause error
}

func (e Exit) Error() string {
	if e.Cause == nil {
		return ""
	}
	return e.Cause.Error()
}

// Env is handed to every command.
type Env struct {
	printer.Printer
	kubeconfig *genericclioptions.ConfigFlags
}

// NewEnv adds kubectl's connection flags to flags.
func NewEnv(p printer.Printer, flags *pflag.FlagSet) Env {
	kubeconfig := genericclioptions.NewConfigFlags(false)
	// The kubeconfig's namespace must never narrow a migration, and cached discovery would hide a new version.
	kubeconfig.Namespace = nil
	kubeconfig.CacheDir = nil
	kubeconfig.AddFlags(flags)
	p.Verbose = new(bool)
	return Env{Printer: p, kubeconfig: kubeconfig}
}

func (e Env) restConfig() (*rest.Config, error) {
	config, err := e.kubeconfig.ToRESTConfig()
	if err != nil {
		return nil, Exit{Code: ExitUsage, Cause: err}
	}
	config.UserAgent = version.UserAgent("kubectl-svm")
	config.QPS = -1 // The engine paces itself, and the other commands make few requests.
	config.WarningHandler = rest.NoWarnings{}
	return config, nil
}

// clusterName returns the server's address, and the context that chose it.
func (e Env) clusterName() string {
	config, err := e.kubeconfig.ToRESTConfig()
	if err != nil {
		return "the cluster"
	}
	address := config.Host
	if parsed, err := url.Parse(address); err == nil {
		address = parsed.Redacted()
	}
	loaded, _ := e.kubeconfig.ToRawKubeConfigLoader().RawConfig() // It has just been loaded.
	context := cmp.Or(*e.kubeconfig.Context, loaded.CurrentContext)
	if context == "" || *e.kubeconfig.APIServer != "" || *e.kubeconfig.ClusterName != "" {
		return "the cluster at " + address
	}
	return fmt.Sprintf("the cluster %s at %s", context, address)
}

// connect makes the clients of a command. Their connections last as long as the process.
func (e Env) connect() (*cluster.Clients, error) {
	config, err := e.restConfig()
	if err != nil {
		return nil, err
	}
	return cluster.NewClients(config, e.Clock)
}

// Steps are what a command does, in order.
type Steps struct {
	// Complete, which may be nil, reads and validates the input before anything connects. Its error is wrong usage.
	Complete func(cmd *cobra.Command, args []string) error
	// Run works on one cluster. Its result is printed even beside an error, such as the Exit that goes with a verdict.
	Run func(cmd *cobra.Command, clients *cluster.Clients) (printer.Result, error)
	// RunOffline stands in for Run where a kubeconfig is not always needed.
	RunOffline func(cmd *cobra.Command, connect Connect) (printer.Result, error)
	// ManyClusters adds --contexts. The command then runs several times at once, and its results are printer.Rows.
	ManyClusters bool
}

// Connect reads the kubeconfig.
type Connect func() (*cluster.Clients, error)

func (s Steps) run(cmd *cobra.Command, connect Connect) (printer.Result, error) {
	if s.RunOffline != nil {
		return s.RunOffline(cmd, connect)
	}
	clients, err := connect()
	if err != nil {
		return nil, err
	}
	return s.Run(cmd, clients)
}

// Bind gives cmd its steps and the flags for output, and returns it. Whatever fails after cobra has started it is an Exit.
func (e Env) Bind(cmd *cobra.Command, steps Steps) *cobra.Command {
	var format string
	addChoice(cmd, &format, "output", "o", "Print the result as json or yaml.", "json", "yaml")
	cmd.Flags().BoolVarP(e.Verbose, "verbose", "v", false, "Also say how the result was reached, and list what is fine.")
	var contexts contextFlags
	if steps.ManyClusters {
		contexts.addFlags(cmd)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		builder := cmdline.New(cmd)
		err := e.run(withBuilder(cmd, builder), args, steps, format, contexts)
		exit := exitFor(err, cmd.Context().Err() != nil)
		if exit.Code == ExitOK {
			return nil
		}
		return withRemedies(exit, builder.Line)
	}
	return cmd
}

func (e Env) run(cmd *cobra.Command, args []string, steps Steps, format string, flags contextFlags) error {
	if err := NotEmpty(cmd, neverEmpty...); err != nil {
		return Exit{Code: ExitUsage, Cause: err}
	}
	contexts, err := flags.resolve(cmd, e.kubeconfig)
	if err != nil {
		return Exit{Code: ExitUsage, Cause: err}
	}
	if steps.Complete != nil {
		err := steps.Complete(cmd, args)
		interrupted := err != nil && errors.Is(err, context.Cause(cmd.Context()))
		if interrupted {
			return err
		}
		if err != nil {
			return Exit{Code: ExitUsage, Cause: err}
		}
	}
	var result printer.Result
	if contexts != nil {
		result, err = e.runOnEach(cmd, steps, contexts)
	} else {
		result, err = steps.run(cmd, e.connect)
	}
	if result == nil {
		return err
	}
	e.CommandLine = CommandLine(cmd)
	return cmp.Or(e.Print(format, result), err)
}

func exitFor(err error, interrupted bool) Exit {
	var exit Exit
	refusals := refusalsIn(err)
	switch {
	case err == nil, errors.As(err, &exit):
		return exit
	case errors.As(err, new(verdict.InputError)):
		return Exit{Code: ExitUsage, Cause: err}
	case len(refusals) > 0 && !interrupted:
		return Exit{Code: exitCodeOfRefusals(refusals), Cause: err}
	case errors.As(err, new(migrate.RefusedError)):
		return Exit{Code: ExitFailed, Cause: err}
	case interrupted:
		return Exit{Code: ExitInterrupted, Cause: err}
	}
	return Exit{Code: ExitUnknown, Cause: withSubject(err)}
}

// withSubject rewords a request's error that nothing has wrapped: its URL is long, and does not say what is wrong.
func withSubject(err error) error {
	request, ok := errors.AsType[*url.Error](err)
	if !ok || request.Error() != err.Error() {
		return err
	}
	return unreachable(request.Err)
}

func unreachable(cause error) error {
	return fmt.Errorf("the cluster cannot be reached: %w", cause)
}

// MigrationsExitCode is for a command that meant to see every migration to its end.
func MigrationsExitCode(migrations migrate.Migrations, interrupted bool) int {
	switch {
	case interrupted && !migrations.AllFinished():
		return ExitInterrupted
	case migrations.AnyFailed():
		return ExitFailed
	case !migrations.AllFinished():
		return ExitUnknown
	}
	return ExitOK
}
