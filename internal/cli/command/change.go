package command

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/internal/safetext"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

var errDeadline = errors.New("the time given with --active-deadline-seconds ran out")

// ChangeFlags are those of the commands that show a plan, and migrate as a part of it.
type ChangeFlags struct {
	// Migrate is set by Complete.
	Migrate migrate.Options
	DryRun  bool

	env         Env
	commandLine verdict.CommandLine
	yes         bool
	spec        SpecFlags
	engine      EngineFlags
	etcd        EtcdFlags
}

// AddFlags leaves out those flags of migrate that the command decides itself.
func (f *ChangeFlags) AddFlags(env Env, cmd *cobra.Command, without ...string) {
	f.env = env
	flags := cmd.Flags()
	migration := &cobra.Command{}
	flags.BoolVar(&f.DryRun, "dry-run", false, "Print the plan, and change nothing.")
	flags.BoolVarP(&f.yes, "yes", "y", false, "Do not ask before starting.")
	flags.StringVar(&f.Migrate.BackupDir, "backup-dir", "",
		"Where to save originals, and keep them. By default, a new folder under ~/.local/state/kubectl-svm/backups.")
	f.spec.AddFlags(migration)
	migration.Flags().VisitAll(func(flag *pflag.Flag) {
		if !slices.Contains(append(without, "suspend", "ttl-seconds-after-finished"), flag.Name) {
			flags.AddFlag(flag)
		}
	})
	f.engine.AddFlags(flags)
	f.etcd.AddFlags(flags)
}

// Complete returns every problem at once.
func (f *ChangeFlags) Complete(cmd *cobra.Command) error {
	err := errors.Join(f.spec.ApplyTo(&f.Migrate.Template, cmd.Flags().Changed), f.engine.Complete(cmd.Context(), f.env, f.etcd))
	f.Migrate.Engine = f.engine.Options
	f.Migrate.Progress = f.env.Progress
	f.commandLine = CommandLine(cmd)
	return err
}

// WithinDeadline runs an operation for as long as --active-deadline-seconds allows. One that runs out of time has failed.
func (f *ChangeFlags) WithinDeadline(ctx context.Context, run func(context.Context) error) error {
	if seconds := f.Migrate.Template.ActiveDeadlineSeconds; seconds != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, time.Duration(*seconds)*time.Second, errDeadline)
		defer cancel()
	}
	err := run(ctx)
	switch {
	case errors.Is(err, errDeadline):
		return Exit{Code: ExitFailed, Cause: err}
	case err != nil && errors.Is(context.Cause(ctx), errDeadline):
		return Exit{Code: ExitFailed, Cause: fmt.Errorf("%w: %w", errDeadline, err)}
	default:
		return err
	}
}

// Confirm shows a plan and, on a terminal, asks. It gives up at a signal, which a read would not notice.
func (f *ChangeFlags) Confirm(ctx context.Context, plan printer.Result) error {
	toStderr := f.env.Printer
	toStderr.CommandLine = f.commandLine
	toStderr.Out = f.env.ErrOut
	cluster := f.env.clusterName()
	f.env.Note("The plan for " + cluster + ":")
	if err := toStderr.Print("", plan); err != nil {
		return err
	}
	in, isFile := f.env.In.(*os.File)
	interactive := isFile && term.IsTerminal(int(in.Fd()))
	if f.yes || !interactive {
		return nil
	}
	fmt.Fprintf(f.env.ErrOut, "Go ahead on %s? [y/N] ", safetext.Line(cluster))
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(f.env.In).ReadString('\n') // No answer is a no.
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-ctx.Done():
	case word := <-answer:
		if word == "y" || word == "yes" {
			return nil
		}
	}
	return errors.New("not confirmed")
}
