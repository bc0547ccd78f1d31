package command

import (
	"context"
	"errors"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/crds/apply"
	"github.com/svm-controller/svm-controller/internal/crds/manifests"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/migrate"
)

// CRDFiles is the -f flag.
type CRDFiles struct {
	Paths []string
	Found []manifests.CRD
}

// AddFlags takes what the files are for.
func (f *CRDFiles) AddFlags(flags *pflag.FlagSet, what string) {
	flags.StringSliceVarP(&f.Paths, "filename", "f", nil, what+": a file, a folder with all below it, or - for stdin. Can be repeated.")
	flags.BoolP("recursive", "R", true, "Folders are always read recursively.")
	flags.Lookup("recursive").Hidden = true
}

// Read takes further paths, since the shell expands -f *.yaml to arguments.
// It gives up at a signal, which a read of stdin would not notice.
func (f *CRDFiles) Read(cmd *cobra.Command, more ...string) error {
	f.Paths = append(f.Paths, more...)
	done := make(chan error, 1)
	go func() {
		var err error
		f.Found, err = manifests.Read(f.Paths, cmd.InOrStdin())
		done <- err
	}()
	select {
	case <-cmd.Context().Done():
		return context.Cause(cmd.Context())
	case err := <-done:
		return err
	}
}

// CRDChangeFlags are those that upgrade and repair share.
type CRDChangeFlags struct {
	ChangeFlags
	allowFieldLoss bool
}

func (f *CRDChangeFlags) AddFlags(env Env, cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.allowFieldLoss, "allow-field-loss", false,
		"Go on although objects lose fields or field owners, or become invalid, after saving the originals.")
	f.ChangeFlags.AddFlags(env, cmd, "pruning", "managed-fields")
}

// Run runs an operation, and returns its output. done is the word for a success.
func (f *CRDChangeFlags) Run(
	cmd *cobra.Command, done string, operation func(context.Context, apply.Options) (apply.Result, error),
) (printer.Result, error) {
	var result apply.Result
	err := f.WithinDeadline(cmd.Context(), func(ctx context.Context) (err error) {
		result, err = operation(ctx, apply.Options{
			AllowFieldLoss: f.allowFieldLoss,
			DryRun:         f.DryRun,
			Migrate:        f.Migrate,
			Note:           f.env.Note,
			Confirm:        func(plans []plan.Plan) error { return f.Confirm(ctx, printer.NewPlans(plans)) },
		})
		return err
	})
	// A refusal that no flag lifts is a failure, even where its cause is a doubt.
	if errors.As(err, new(migrate.RefusedError)) && !errors.As(err, new(Exit)) {
		err = Exit{Code: ExitFailed, Cause: err}
	}
	if err != nil && result.Plans == nil {
		return nil, err
	}
	return printer.NewChange(result, done, f.DryRun, err == nil), err
}
