package command

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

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
		submitted, err := svmclient.List(ctx, clients)
		for _, object := range submitted {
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
		unwanted := func(name string) bool {
			unprintable := safetext.Line(name) != name
			return !strings.HasPrefix(name, prefix) || slices.Contains(typed, name) || unprintable
		}
		return slices.DeleteFunc(names, unwanted), cobra.ShellCompDirectiveNoFileComp
	}
}
