package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/pflag"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/svm-controller/svm-controller/internal/flagtable"
)

// WriteReference writes the commands' help as Markdown. A flag that several share is described once.
func WriteReference(out io.Writer) {
	root := newRootCommand(Environment{})
	shared := groupFlags(root)[1:]
	described := sets.New[string]()
	fmt.Fprint(out, "# kubectl svm\n\nEach command also takes kubectl's connection flags, and says more in its `--help`. [Output](output.md) has the exit codes and the JSON.\n")
	for _, cmd := range root.Commands() {
		fmt.Fprintf(out, "\n## %s\n\n%s.\n\n```sh\n%s\n```\n", cmd.Name(), cmd.Short, strings.ReplaceAll("\n"+cmd.Example, "\n  ", "\n")[1:])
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
		own := pflag.NewFlagSet(cmd.Name(), pflag.ContinueOnError)
		var also []string
		groups[0].flags.VisitAll(func(flag *pflag.Flag) {
			if described.Has(flag.Name + flag.Usage) {
				also = append(also, "`--"+flag.Name+"`")
			} else {
				own.AddFlag(flag)
			}
			described.Insert(flag.Name + flag.Usage)
		})
		flagtable.Write(out, own)
		fmt.Fprintf(out, "\nAlso: %s.\n", strings.Join(append(also, links...), "; "))
	}
	for _, group := range shared {
		fmt.Fprintf(out, "\n## %s\n", group.title)
		flagtable.Write(out, group.flags)
	}
}
