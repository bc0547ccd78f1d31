package command

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/internal/safetext"
	"github.com/svm-controller/svm-controller/internal/selection"
	"github.com/svm-controller/svm-controller/internal/svmclient"
)

// CompleteResources completes RESOURCE arguments.
func (e Env) CompleteResources() cobra.CompletionFunc {
	return e.completion(func(_ context.Context, config *rest.Config) ([]string, error) {
		resolver, err := selection.NewResolver(config, e.Warn)
		if err != nil {
			return nil, err
		}
		return resolver.Names, nil
	})
}

// CompleteMigrations completes the names of submitted migrations.
func (e Env) CompleteMigrations() cobra.CompletionFunc {
	return e.completion(func(ctx context.Context, config *rest.Config) (names []string, _ error) {
		client, err := svmclient.New(config)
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

func (e Env) completion(list func(context.Context, *rest.Config) ([]string, error)) cobra.CompletionFunc {
	return func(cmd *cobra.Command, typed []string, prefix string) (names []string, _ cobra.ShellCompDirective) {
		config, err := e.restConfig()
		if err == nil {
			names, err = list(cmd.Context(), config)
		}
		if err != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		return slices.DeleteFunc(names, func(name string) bool {
			return !strings.HasPrefix(name, prefix) || slices.Contains(typed, name) || safetext.Line(name) != name
		}), cobra.ShellCompDirectiveNoFileComp
	}
}
