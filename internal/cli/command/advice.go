package command

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/svm-controller/svm-controller/internal/cli/cmdline"
	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

type builderKey struct{}

// CommandLine builds commands for the cluster that cmd is working on. Under --contexts that
// differs from run to run, so ask for it in Steps.Run, and not in Steps.Complete.
func CommandLine(cmd *cobra.Command) verdict.CommandLine {
	builder, _ := cmd.Context().Value(builderKey{}).(cmdline.Builder)
	return builder.Line
}

// withBuilder returns a copy of cmd for one cluster's run.
func withBuilder(cmd *cobra.Command, builder cmdline.Builder) *cobra.Command {
	scoped := *cmd
	scoped.SetContext(context.WithValue(cmd.Context(), builderKey{}, builder))
	return &scoped
}

// withRemedies words an error for the plugin's user: with each refusal's commands, and with flags in place of spec fields.
func withRemedies(exit Exit, commandLine verdict.CommandLine) Exit {
	message := exit.Error()
	for _, refusal := range refusalsIn(exit.Cause) {
		message = strings.Replace(message, refusal.Error(), refusal.Lines(commandLine), 1)
	}
	message = migrate.InFlags(message)
	if message != exit.Error() {
		exit.Cause = errors.New(message)
	}
	return exit
}

func refusalsIn(err error) []*verdict.Refusal {
	switch err := err.(type) { //nolint:errorlint // This walks the whole tree, where errors.As stops at the first.
	case *verdict.Refusal:
		return []*verdict.Refusal{err}
	case interface{ Unwrap() error }:
		return refusalsIn(err.Unwrap())
	case interface{ Unwrap() []error }:
		var refusals []*verdict.Refusal
		for _, part := range err.Unwrap() {
			refusals = append(refusals, refusalsIn(part)...)
		}
		return refusals
	}
	return nil
}

// exitCodeOfRefusals lets what is known to harm outweigh what is unknown.
func exitCodeOfRefusals(refusals []*verdict.Refusal) int {
	for _, refusal := range refusals {
		if refusal.Verdict() != verdict.Unknown {
			return ExitFailed
		}
	}
	return ExitUnknown
}
