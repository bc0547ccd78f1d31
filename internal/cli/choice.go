package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// choice is a flag that takes one of a few words, in any case.
type choice struct {
	value *string
	words []string
}

func addChoice(cmd *cobra.Command, value *string, name, usage string, words ...string) {
	cmd.Flags().Var(choice{value: value, words: words}, name, usage+": "+strings.Join(words, ", ")+".")
	completeWith(cmd, name, words...)
}

func (c choice) String() string { return *c.value }

func (c choice) Type() string { return "string" }

func (c choice) Set(typed string) error {
	i := slices.IndexFunc(c.words, func(word string) bool { return strings.EqualFold(word, typed) })
	switch {
	case typed == "":
		*c.value = ""
	case i < 0:
		return fmt.Errorf("must be %s", strings.Join(c.words, " or "))
	default:
		*c.value = c.words[i]
	}
	return nil
}

func completeWith(cmd *cobra.Command, flag string, values ...string) {
	// This fails only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
}
