package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const helpWidth = 100

// flagGroup is a heading of --help.
type flagGroup struct {
	title string
	flags *pflag.FlagSet
}

// sharedGroups has the flags that mean the same in every command that has them, the seldom needed last.
func sharedGroups() (titles []string, names [][]string) {
	add := func(title, flags string) {
		titles = append(titles, title)
		names = append(names, strings.Fields(flags))
	}
	add("Output", "output verbose help")
	add("Several clusters", "contexts all-contexts")
	add("Reading etcd", "etcd-servers etcd-cafile etcd-certfile etcd-keyfile etcd-prefix etcd-servers-overrides")
	add("What a write may change", "pruning mutation managed-fields subresource min-assurance")
	add("Submitted migrations", "name wait suspend retry-of ttl-seconds-after-finished")
	add("Pace and timeouts, seldom needed",
		"pace max-qps max-in-flight etcd-quota-bytes active-deadline-seconds settle-period retry-timeout monitor-sync-timeout")
	return titles, names
}

// groupFlags returns the command's own flags first. A group may be empty.
func groupFlags(cmd *cobra.Command) []flagGroup {
	titles, names := sharedGroups()
	var groups []flagGroup
	for _, title := range append([]string{"Flags"}, titles...) {
		groups = append(groups, flagGroup{title: title, flags: pflag.NewFlagSet(title, pflag.ContinueOnError)})
	}
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		shared := slices.IndexFunc(names, func(group []string) bool { return slices.Contains(group, flag.Name) })
		if !flag.Hidden {
			groups[shared+1].flags.AddFlag(flag)
		}
	})
	return groups
}

// writeHelp begins with examples, which is what most readers came for.
func writeHelp(out io.Writer, cmd *cobra.Command) {
	fmt.Fprintf(out, "%s.\n", cmd.Short)
	if cmd.HasExample() {
		fmt.Fprintf(out, "\nExamples:\n%s\n", cmd.Example)
	}
	if cmd.Long != "" {
		fmt.Fprintf(out, "\n%s\n", cmd.Long)
	}
	if cmd.Runnable() {
		fmt.Fprintf(out, "\nUsage:\n  %s\n", cmd.UseLine())
	}
	if cmd.HasAvailableSubCommands() {
		fmt.Fprint(out, "\nCommands:\n")
	}
	for _, sub := range cmd.Commands() {
		if !sub.Hidden {
			fmt.Fprintf(out, "  %-11s %s\n", sub.Name(), sub.Short)
		}
	}
	for _, group := range groupFlags(cmd) {
		if group.flags.HasFlags() {
			fmt.Fprintf(out, "\n%s:\n%s", group.title, group.flags.FlagUsagesWrapped(helpWidth))
		}
	}
	if cmd.HasParent() {
		fmt.Fprintf(out, "\nkubectl's flags, such as --kubeconfig and --context, work too. %s --help lists them.\n", cmd.Root().CommandPath())
	}
}
