package command

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/migrate/selection"
	"github.com/svm-controller/svm-controller/internal/migrate/svmclient"
	"github.com/svm-controller/svm-controller/internal/safetext"
)

// CompleteResources completes RESOURCE arguments.
func (e Env) CompleteResources() cobra.CompletionFunc {
	return e.completion(func(_ context.Context, clients *cluster.Clients) ([]string, error) {
		resolver, err := selection.NewResolver(clients, e.Warn)
		if err != nil {
			return nil, err
		}
		return resolver.Names, nil
	})
}

// CompleteMigrations completes the names of submitted migrations.
func (e Env) CompleteMigrations() cobra.CompletionFunc {
	return e.completion(func(ctx context.Context, clients *cluster.Clients) (names []string, _ error) {
		client, err := svmclient.New(clients.Config)
		if err != nil {
			return nil, err
		}
		list, err := client.List(ctx, metav1.ListOptions{})
		for _, object := range list.Items {
			names = append(names, object.Name)
		}
		return names, err
	})
}

func (e Env) completion(list func(context.Context, *cluster.Clients) ([]string, error)) cobra.CompletionFunc {
	return func(cmd *cobra.Command, typed []string, prefix string) (names []string, _ cobra.ShellCompDirective) {
		clients, err := e.connect()
		if err == nil {
			names, err = list(cmd.Context(), clients)
		}
		if err != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		return slices.DeleteFunc(names, func(name string) bool {
			return !strings.HasPrefix(name, prefix) || slices.Contains(typed, name) || safetext.Line(name) != name
		}), cobra.ShellCompDirectiveNoFileComp
	}
}
