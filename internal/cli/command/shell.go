package command

import (
	"context"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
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

// Line returns a command line with the flags that were given. Credentials stay out of it.
func Line(verb string, args []string, flags *pflag.FlagSet) string {
	words := []string{"kubectl", "svm", verb}
	for _, arg := range args {
		words = append(words, shellQuote(arg))
	}
	flags.VisitAll(func(flag *pflag.Flag) {
		values := []string{flag.Value.String()}
		if list, ok := flag.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		for _, value := range values {
			switch {
			case !flag.Changed:
			case flag.Name == "token":
				words = append(words, `--token="$TOKEN"`)
			case flag.NoOptDefVal != "" && value == flag.NoOptDefVal:
				words = append(words, "--"+flag.Name)
			default:
				words = append(words, "--"+flag.Name+"="+shellQuote(value))
			}
		}
	})
	return strings.Join(words, " ")
}

var plainWord = regexp.MustCompile(`^[\w@+=:,./-]+$`)

func shellQuote(word string) string {
	switch {
	case plainWord.MatchString(word):
		return word
	case runtime.GOOS == "windows":
		return `"` + word + `"`
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
