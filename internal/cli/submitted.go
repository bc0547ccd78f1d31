package cli

import (
	"context"
	"errors"
	"path"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/internal/svmclient"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

var errNotInstalled = errors.New("the svm.dev API is not installed in this cluster: install svm-controller, or run kubectl svm migrate without --submit")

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
