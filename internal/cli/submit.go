package cli

import (
	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/internal/svmclient"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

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
