package cli

import (
	"github.com/spf13/cobra"

	"github.com/svm-controller/svm-controller/internal/svmclient"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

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
