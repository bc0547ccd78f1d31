package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/pflag"

	"github.com/svm-controller/svm-controller/internal/flagtable"
)

// WriteReference writes the commands' help as Markdown. The flags that they share stand once, at the end.
func WriteReference(out io.Writer) {
	root := newRootCommand(Environment{})
	shared := groupFlags(root)[1:]
	fmt.Fprint(out, "# kubectl svm\n\nEach command also takes kubectl's connection flags. [Output](output.md) has the exit codes and the JSON.\n")
	for _, cmd := range root.Commands() {
		fmt.Fprintf(out, "\n## %s\n\n%s.\n\n```sh\n%s\n```\n", cmd.Name(), cmd.Short, strings.ReplaceAll("\n"+cmd.Example, "\n  ", "\n")[1:])
		if cmd.Long != "" {
			fmt.Fprintf(out, "\n%s\n", cmd.Long)
		}
		groups := groupFlags(cmd)
		var links []string
		for i, group := range groups[1:] {
			group.flags.VisitAll(func(flag *pflag.Flag) {
				switch known := shared[i].flags.Lookup(flag.Name); {
				case known == nil:
					shared[i].flags.AddFlag(flag)
				case known.Usage != flag.Usage:
					groups[0].flags.AddFlag(flag)
				}
			})
			if group.flags.HasFlags() {
				anchor := strings.NewReplacer(" ", "-", ",", "").Replace(strings.ToLower(group.title))
				links = append(links, fmt.Sprintf("[%s](#%s)", group.title, anchor))
			}
		}
		flagtable.Write(out, groups[0].flags)
		fmt.Fprintf(out, "\nShared flags: %s.\n", strings.Join(links, "; "))
	}
	for _, group := range shared {
		fmt.Fprintf(out, "\n## %s\n", group.title)
		flagtable.Write(out, group.flags)
	}
}
