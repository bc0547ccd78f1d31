package verdict

import (
	"fmt"
	"strings"
)

// Kind names a harm or a doubt. Decisions go by it, never by a message. The
// package that finds a kind declares it.
type Kind string

// Finding is one thing that was found. It never holds an object's contents or key material.
type Finding struct {
	Verdict Verdict
	Kind    Kind
	// Message is one sentence with no full stop. It names the version, key, field or server that it is about.
	Message string
	// Objects is how many objects are affected, and Examples has the first of them, as namespace/name.
	Objects  int
	Examples []string
	Remedy   Remedy
}

// Remedy is how to go on. Its parts are data, so that the plugin can print
// flags and commands for the cluster at hand, and the controller can name fields.
type Remedy struct {
	// Action removes the cause. It is an imperative with no full stop.
	Action string
	// Command, if one helps, has the arguments that follow "kubectl svm", without connection flags.
	// For a command of kubectl itself, the first is "kubectl".
	Command []string
	// Override is how the user accepts this kind of finding. Without one, nobody can.
	Override Override
}

// Override is the setting with which a user allows one kind of finding.
type Override struct {
	// Flag is for the plugin, such as "--pruning=Allow".
	Flag string
	// Field is for a StorageVersionMigration, such as "pruning: Allow". It is empty where only the plugin takes the step.
	Field string
}

// String is empty if there is no override.
func (o Override) String() string {
	if o.Field != "" && o.Flag != "" {
		return fmt.Sprintf("%s (%s)", o.Field, o.Flag)
	}
	return o.Field + o.Flag
}

// CommandLine turns a Remedy's Command into a line that can be pasted.
type CommandLine func(args ...string) string

// shownExamples keeps a finding to a line or two. All examples stay in the data.
const shownExamples = 3

// Describe gives the cause and then the remedy, with the override last since it accepts the harm.
// A nil commandLine leaves the command out.
func (f Finding) Describe(commandLine CommandLine) string {
	sentences := []string{f.Message + f.describeExamples()}
	if f.Remedy.Action != "" {
		sentences = append(sentences, f.Remedy.Action)
	}
	if len(f.Remedy.Command) > 0 && commandLine != nil {
		sentences = append(sentences, "Run `"+commandLine(f.Remedy.Command...)+"`")
	}
	if override := f.Remedy.Override.String(); override != "" {
		sentences = append(sentences, "To go on regardless, set "+override)
	}
	return strings.Join(sentences, ". ")
}

func (f Finding) describeExamples() string {
	if len(f.Examples) == 0 {
		return ""
	}
	shown := f.Examples[:min(len(f.Examples), shownExamples)]
	names := strings.Join(shown, ", ")
	if rest := max(f.Objects, len(f.Examples)) - len(shown); rest > 0 {
		return fmt.Sprintf(" (%s and %d more)", names, rest)
	}
	return " (" + names + ")"
}
