// Package flagtable writes flags as a table for the reference pages.
package flagtable

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// Write writes Markdown, and nothing for an empty set.
func Write(out io.Writer, flags *pflag.FlagSet) {
	if !flags.HasFlags() {
		return
	}
	escape := strings.NewReplacer("\n", " ", "|", `\|`, "*", `\*`, "<", "&lt;")
	fmt.Fprint(out, "\n| Flag | Meaning |\n|---|---|\n")
	flags.VisitAll(func(flag *pflag.Flag) {
		name := "--" + flag.Name
		if flag.Shorthand != "" {
			name = "-" + flag.Shorthand + ", " + name
		}
		if value := strings.Trim(flag.DefValue, "[]"); !slices.Contains([]string{"", "0", "0s", "false"}, value) {
			name += "=" + value
		}
		fmt.Fprintf(out, "| `%s` | %s |\n", name, escape.Replace(flag.Usage))
	})
}
