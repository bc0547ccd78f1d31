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
	// Field, if set, is the field that Message names, in words that would fit a list of fields too.
	Field string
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

// Override is the setting with which a user allows one kind of finding: a field such as "spec.pruning: Allow",
// or a flag where only the plugin takes the step.
type Override string

// CommandLine turns a Remedy's Command into a line that can be pasted.
type CommandLine func(args ...string) string

// shownExamples keeps a finding to a line or two. All examples stay in the data.
const shownExamples = 3

// Describe gives the cause and then the remedy, with the override last since it accepts the harm.
// A nil commandLine leaves the command out.
func (f Finding) Describe(commandLine CommandLine) string {
	sentences := []string{f.Cause()}
	if f.Remedy.Action != "" {
		sentences = append(sentences, f.Remedy.Action)
	}
	if len(f.Remedy.Command) > 0 && commandLine != nil {
		sentences = append(sentences, "Run `"+commandLine(f.Remedy.Command...)+"`")
	}
	if f.Remedy.Override != "" {
		sentences = append(sentences, f.Remedy.Override.describe())
	}
	return strings.Join(sentences, ". ")
}

func (o Override) describe() string { return "To go on regardless, set " + string(o) }

// Cause gives the message and the objects, without the remedy.
func (f Finding) Cause() string { return f.Message + f.describeExamples() }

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
