package cli

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/internal/svmclient"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

var errNotInstalled = errors.New("the svm.dev API is not installed in this cluster: install svm-controller, or run kubectl svm migrate without --submit")

// submitOptions are shared by migrate --submit and retry.
type submitOptions struct {
	name   string
	wait   bool
	format outputFormat
}

func (o *submitOptions) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&o.name, "name", "", "The name of the submitted migration. By default one is generated.")
	cmd.Flags().BoolVar(&o.wait, "wait", false, "Follow what was submitted to its end, as kubectl svm wait does.")
	o.format.addFlag(cmd)
}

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

func newRetryCommand(a *app) *cobra.Command {
	var o submitOptions
	var changes specFlags
	cmd := &cobra.Command{
		Use:               "retry NAME",
		Short:             "Submit a failed migration again, without redoing its finished work",
		Example:           "  kubectl svm retry deployments-x7k2p --mutation=Allow --wait",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeMigrations,
		RunE: func(cmd *cobra.Command, args []string) error {
			client, err := connect(a, svmclient.New)
			if err != nil {
				return err
			}
			failed, err := getMigration(cmd.Context(), client, args[0])
			if err != nil {
				return err
			}
			m := fromObject(failed)
			if m.Phase != svmv1.PhaseFailed {
				return failedErrorf("%s is %s: only a failed migration can be retried", m.Name, m.Phase)
			}
			m.spec.RetryOf = m.Name
			if err := changes.applyTo(&m.spec, cmd.Flags().Changed); err != nil {
				return err
			}
			retry := newMigration(m.spec.Resource.GroupResource().WithVersion(m.spec.Resource.Version), m.spec)
			return a.submit(cmd, &migrationsResult{Migrations: []migration{retry}}, o)
		},
	}
	o.addFlags(cmd)
	changes.addFlags(cmd)
	return cmd
}

// getMigration also takes svm/NAME, and what kubectl prints with -o name.
func getMigration(ctx context.Context, client *svmclient.Client, name string) (*svmv1.StorageVersionMigration, error) {
	object, err := client.Get(ctx, path.Base(name), metav1.GetOptions{})
	switch {
	case isNotInstalled(err):
		return nil, failedErrorf("%w", errNotInstalled)
	case apierrors.IsNotFound(err):
		return nil, failedErrorf("%w", err)
	}
	return object, err
}

// isNotInstalled tells the bare 404 of an unknown path from the Status that a missing object gets.
func isNotInstalled(err error) bool {
	return apierrors.IsNotFound(err) && apierrors.IsUnexpectedServerError(err)
}

// submit hands the pending migrations to the controller.
func (a *app) submit(cmd *cobra.Command, result *migrationsResult, o submitOptions) error {
	if o.name != "" && len(result.Migrations) > 1 {
		return usageErrorf("--name needs one resource, and there are %d", len(result.Migrations))
	}
	client, err := connect(a, svmclient.New)
	if err != nil {
		return err
	}
	for i := range result.Migrations {
		m := &result.Migrations[i]
		if m.Phase.Finished() {
			continue
		}
		object := &svmv1.StorageVersionMigration{ObjectMeta: metav1.ObjectMeta{Name: o.name}, Spec: m.spec}
		if o.name == "" {
			object.GenerateName = m.spec.Resource.Resource + "-"
		}
		created, err := client.Create(cmd.Context(), object, metav1.CreateOptions{})
		switch {
		case isNotInstalled(err):
			return failedErrorf("%w", errNotInstalled)
		case err != nil:
			m.fail(reasonNotSubmitted, err.Error())
		default:
			*m = fromObject(created)
		}
	}
	if o.wait {
		return a.follow(cmd, client, result, 0, o.format)
	}
	result.NextCommand = waitCommand(cmd, result)
	if err := a.print(o.format, result); err != nil || !result.anyFailed() {
		return err
	}
	return exitWith(exitFailed)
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

func (a *app) completeMigrations(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	client, err := connect(a, svmclient.New)
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	list, err := client.List(cmd.Context(), metav1.ListOptions{})
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	var names []string
	for _, object := range list.Items {
		names = append(names, object.Name)
	}
	return completions(names, args, prefix), cobra.ShellCompDirectiveNoFileComp
}
