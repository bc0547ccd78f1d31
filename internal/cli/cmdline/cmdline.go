// Package cmdline builds every command that the plugin prints. A line that is
// pasted into a shell reaches the same cluster and etcd as the command that printed it.
package cmdline

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// As the first argument of Line, these ask for a command of that program.
const (
	Kubectl = "kubectl"
	Etcdctl = "etcdctl"
)

// Builder is safe for concurrent use. The zero Builder adds no flags.
type Builder struct {
	connection []givenFlag
	etcd       []givenFlag
	// commands has each of the plugin's commands by name.
	commands map[string]commandFlags
}

// givenFlag is one occurrence of a flag.
type givenFlag struct {
	name, value string
	// bare means that the flag is written without its value, as a boolean is.
	bare bool
}

// commandFlags is what a Builder must know of the command that it prints.
type commandFlags struct {
	takesEtcd bool
	// lists has the spellings, such as -f and --filename, of the flags that split their value at commas.
	lists []string
}

// New takes the connection and etcd flags that cmd was given.
func New(cmd *cobra.Command) Builder {
	b := Builder{
		connection: given(cmd.InheritedFlags()),
		commands:   map[string]commandFlags{},
	}
	for _, flag := range given(cmd.LocalFlags()) {
		if flag.isForEtcd() {
			b.etcd = append(b.etcd, flag)
		}
	}
	for _, sibling := range cmd.Root().Commands() {
		b.commands[sibling.Name()] = flagsOf(sibling)
	}
	return b
}

// InContext returns a Builder for one of the contexts of --contexts.
func (b Builder) InContext(name string) Builder {
	b.connection = append(slices.Clone(b.connection), givenFlag{name: "context", value: name})
	return b
}

// Line is a verdict.CommandLine. args follow "kubectl svm" and are not quoted. The value of a flag
// that takes a list is one element, commas and all. A flag among args is not added a second time.
func (b Builder) Line(args ...string) string {
	words := []string{"kubectl", "svm"}
	var command commandFlags
	switch {
	case len(args) == 0:
	case args[0] == Etcdctl:
		return b.etcdctlLine(args)
	case args[0] == Kubectl:
		words = nil
	default:
		command = b.commands[args[0]]
	}
	added := b.connection
	// The controller has its own etcd flags, and a snapshot stands in for etcd.
	if command.takesEtcd && !hasFlag(args, "submit") && !hasFlag(args, "snapshot") {
		added = slices.Concat(b.etcd, added)
	}
	words = append(words, command.quote(args)...)
	for _, flag := range added {
		switch {
		case hasFlag(args, flag.name):
		case flag.name == "token":
			words = append(words, `--token="$TOKEN"`) // Credentials stay out of terminals and CI logs.
		default:
			words = append(words, command.quote([]string{flag.argument()})...)
		}
	}
	return strings.Join(words, " ")
}

// etcdctlLine gives the etcd flags the names that etcdctl has for them.
func (b Builder) etcdctlLine(args []string) string {
	names := map[string]string{"etcd-servers": "endpoints", "etcd-cafile": "cacert", "etcd-certfile": "cert", "etcd-keyfile": "key"}
	words := slices.Clone(args)
	for _, flag := range b.etcd {
		flag.name = names[flag.name]
		if flag.name != "" && !hasFlag(args, flag.name) {
			words = append(words, flag.argument())
		}
	}
	return strings.Join(commandFlags{}.quote(words), " ")
}

// Repeat returns the arguments with which Line gives the running command again.
func Repeat(cmd *cobra.Command) []string {
	args := append([]string{cmd.Name()}, cmd.Flags().Args()...)
	for _, flag := range given(cmd.LocalFlags()) {
		if !flag.isForEtcd() {
			args = append(args, flag.argument())
		}
	}
	return args
}

func given(flags *pflag.FlagSet) []givenFlag {
	var found []givenFlag
	flags.VisitAll(func(flag *pflag.Flag) {
		if !flag.Changed {
			return
		}
		values := []string{flag.Value.String()}
		if list, isList := flag.Value.(pflag.SliceValue); isList {
			values = list.GetSlice()
		}
		for _, value := range values {
			bare := flag.NoOptDefVal != "" && value == flag.NoOptDefVal
			found = append(found, givenFlag{name: flag.Name, value: value, bare: bare})
		}
	})
	return found
}

// isForEtcd is true of the flags that say how to reach etcd. Its quota is a setting of a migration.
func (f givenFlag) isForEtcd() bool {
	return strings.HasPrefix(f.name, "etcd-") && f.name != "etcd-quota-bytes"
}

func (f givenFlag) argument() string {
	if f.bare {
		return "--" + f.name
	}
	return "--" + f.name + "=" + f.value
}

func flagsOf(cmd *cobra.Command) commandFlags {
	command := commandFlags{takesEtcd: cmd.Flags().Lookup("etcd-servers") != nil}
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if flag.Value.Type() != "stringSlice" {
			return
		}
		command.lists = append(command.lists, "--"+flag.Name)
		if flag.Shorthand != "" {
			command.lists = append(command.lists, "-"+flag.Shorthand)
		}
	})
	return command
}

func hasFlag(args []string, name string) bool {
	return slices.ContainsFunc(args, func(arg string) bool {
		return arg == "--"+name || strings.HasPrefix(arg, "--"+name+"=")
	})
}
