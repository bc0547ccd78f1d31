package command

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/migrate"
)

// SubmitFlags are shared by migrate --submit and retry.
type SubmitFlags struct {
	name string
	wait bool
}

func (f *SubmitFlags) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&f.name, "name", "", "The name of the submitted migration. By default one is generated.")
	flags.BoolVar(&f.wait, "wait", false, "Follow what was submitted to its end, as kubectl svm wait does.")
}

// Submit hands the pending migrations to the controller, follows them if asked to, and adds them to out.
func (e Env) Submit(
	cmd *cobra.Command,
	clients *cluster.Clients,
	migrations migrate.Migrations,
	f SubmitFlags,
	out printer.Migrations,
) (printer.Result, error) {
	if f.name != "" && len(migrations) > 1 {
		return nil, Exit{Code: ExitUsage, Cause: fmt.Errorf("--name needs one resource, and there are %d", len(migrations))}
	}
	migrations, err := migrate.Submit(cmd.Context(), clients, migrations, f.name)
	switch {
	case err != nil:
		return nil, err
	case f.wait:
		return e.Follow(cmd, clients, migrations, 0, out)
	case migrations.AnyFailed():
		err = Exit{Code: ExitFailed}
	}
	return out.With(migrations, waitCommand(cmd, migrations)), err
}

// Follow shows the progress of submitted migrations until all have finished or one has failed, and adds them to out.
func (e Env) Follow(
	cmd *cobra.Command,
	clients *cluster.Clients,
	migrations migrate.Migrations,
	timeout time.Duration,
	out printer.Migrations,
) (printer.Result, error) {
	ctx := cmd.Context()
	if timeout != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	migrations, err := migrate.Wait(ctx, clients, migrate.WaitOptions{Migrations: migrations, Clock: e.Clock, Progress: e.Progress})
	code := MigrationsExitCode(migrations, cmd.Context().Err() != nil)
	if err != nil {
		return out.With(migrations, ""), Exit{Code: code, Cause: err}
	}
	if code == ExitUnknown {
		err = fmt.Errorf("not finished after %s", timeout)
	}
	return out.With(migrations, waitCommand(cmd, migrations)), Exit{Code: code, Cause: err}
}

// waitCommand returns the command that follows the unfinished migrations, or "".
func waitCommand(cmd *cobra.Command, migrations migrate.Migrations) string {
	var names []string
	for _, m := range migrations {
		if !m.Phase.Finished() {
			names = append(names, m.Name)
		}
	}
	if len(names) == 0 {
		return ""
	}
	return CommandLine(cmd)(append([]string{"wait"}, names...)...)
}
