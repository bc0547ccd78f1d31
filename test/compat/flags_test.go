package compat_test

import (
	"cmp"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

var (
	// A flag's entry in the help goes on while lines are indented further than any flag is.
	flagEntry    = regexp.MustCompile(`(?m)^ {2,6}(?:-(\w), )?--([\w-]+)(?: (\S+))?(.*(?:\n+ {7,}.*)*)`)
	flagDefault  = regexp.MustCompile(`.*\(default (.*)\)$`)
	commandEntry = regexp.MustCompile(`(?m)^  ([a-z-]+) {2,}[A-Z]`)
)

func help(t *testing.T, binary string, args ...string) string {
	t.Helper()
	text, err := exec.CommandContext(t.Context(), binary, append(args, "--help")...).CombinedOutput()
	if err != nil {
		t.Errorf("%s: %v: %s", args, err, text)
	}
	return string(text)
}

// flagsIn gives a shorthand a line of its own, so that a flag may gain one.
func flagsIn(command, help string) []string {
	var lines []string
	for _, entry := range flagEntry.FindAllStringSubmatch(help, -1) {
		shorthand, name, kind, usage := entry[1], entry[2], entry[3], strings.Join(strings.Fields(entry[4]), " ")
		line := fmt.Sprintf("%s --%s %s", command, name, cmp.Or(kind, "bool"))
		if value := flagDefault.FindStringSubmatch(usage); value != nil {
			line += " = " + value[1]
		}
		lines = append(lines, line)
		if kind == "stringArray" { // A flag that can be repeated still takes one value.
			lines = append(lines, strings.Replace(line, kind, "string", 1))
		}
		if shorthand != "" {
			lines = append(lines, fmt.Sprintf("%s -%s is --%s", command, shorthand, name))
		}
	}
	return lines
}

func TestFlags(t *testing.T) {
	t.Parallel()
	p := underTest(t)
	overview := help(t, p.plugin)
	offered := append(flagsIn("svm-controller", help(t, p.controller)), flagsIn("kubectl-svm", overview)...)
	for _, command := range commandEntry.FindAllStringSubmatch(overview, -1) {
		// Only the overview lists kubectl's flags. A command that did not take them would refuse --context.
		offered = append(offered, flagsIn("kubectl-svm "+command[1], overview+help(t, p.plugin, command[1], "--context=a"))...)
	}
	expectKept(t, released(t, "flags.txt", offered), offered)
}

// Flags are parsed before the help is shown, so one that is refused fails it.
func TestHiddenFlagsAndChoices(t *testing.T) {
	t.Parallel()
	plugin := underTest(t).plugin
	for _, line := range []string{
		"check -R --recursive",
		"migrate --namespaces=a",
		"migrate --managed-fields=Auto --managed-fields=Relabel --managed-fields=Keep",
		"migrate --mutation=Auto --mutation=Allow --mutation=Refuse",
		"migrate --subresource=status",
	} {
		help(t, plugin, strings.Fields(line)...)
	}
	for _, command := range []string{"status", "migrate", "wait", "retry", "check", "verify"} {
		help(t, plugin, command, "-o=json", "-o=yaml")
	}
}
