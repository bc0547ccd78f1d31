package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/internal/svmclient"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

func newWaitCommand(a *app) *cobra.Command {
	var format outputFormat
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:               "wait NAME...",
		Short:             "Follow submitted migrations until all succeed or one fails",
		Example:           "  kubectl svm wait rotate-secrets --timeout=30m",
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: a.completeMigrations,
		RunE: func(cmd *cobra.Command, names []string) error {
			client, err := connect(a, svmclient.New)
			if err != nil {
				return err
			}
			result := &migrationsResult{}
			for _, name := range names {
				object, err := getMigration(cmd.Context(), client, name)
				if err != nil {
					return err
				}
				result.Migrations = append(result.Migrations, fromObject(object))
			}
			return a.follow(cmd, client, result, timeout, format)
		},
	}
	cmd.Flags().DurationVar(&timeout, "timeout", 0, "Give up with exit code 3 after this long. The migrations carry on. 0 waits for ever.")
	format.addFlag(cmd)
	return cmd
}

// waitCommand returns the command that follows the unfinished migrations, or "".
func waitCommand(cmd *cobra.Command, result *migrationsResult) string {
	var names []string
	for _, m := range result.Migrations {
		if !m.Phase.Finished() {
			names = append(names, m.Name)
		}
	}
	if len(names) == 0 {
		return ""
	}
	return commandFor("wait", names, cmd.InheritedFlags())
}

// follow polls submitted migrations until all have finished or one has failed, and prints them.
func (a *app) follow(cmd *cobra.Command, client *svmclient.Client, result *migrationsResult, timeout time.Duration, format outputFormat) error {
	ctx := cmd.Context()
	if timeout != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	ticker := a.Clock.NewTicker(max(250*time.Millisecond, time.Duration(len(result.Migrations))*25*time.Millisecond))
	defer ticker.Stop()
	failed := func(m migration) bool { return m.Name != "" && m.Phase == svmv1.PhaseFailed }
	var lost error
	a.withProgress(result.Migrations, func(update func(int, migration)) {
		for lost == nil && !result.allFinished() && !slices.ContainsFunc(result.Migrations, failed) {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C():
			}
			for i := range result.Migrations {
				lost = errors.Join(lost, refresh(ctx, client, &result.Migrations[i]))
				update(i, result.Migrations[i])
			}
		}
	})
	if lost == nil {
		result.NextCommand = waitCommand(cmd, result)
	}
	if err := a.print(format, result); err != nil {
		return err
	}
	code := result.exitCode(cmd.Context().Err() != nil)
	if code == exitUnknown && lost == nil {
		lost = fmt.Errorf("not finished after %s", timeout)
	}
	if lost != nil {
		return &exitError{code: code, cause: lost}
	}
	return exitWith(code)
}

// refresh rides out an outage. Its error means that the outcome cannot be learnt.
func refresh(ctx context.Context, client *svmclient.Client, m *migration) error {
	if m.Phase.Finished() {
		return nil
	}
	object, err := client.Get(ctx, m.Name, metav1.GetOptions{})
	switch {
	case err == nil:
		*m = fromObject(object)
	case apierrors.IsNotFound(err) && !isNotInstalled(err):
		return fmt.Errorf("%s was deleted before its result was seen", m.Name)
	case apierrors.IsUnauthorized(err):
		return err
	case ctx.Err() == nil:
		m.Reason, m.Message = svmv1.ReasonOutage, err.Error()
	}
	return nil
}
