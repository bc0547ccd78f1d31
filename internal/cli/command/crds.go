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

// CRDFiles are the flags -f and -k.
type CRDFiles struct {
	Found manifests.Release

	paths         []string
	kustomization string
}

// AddFlags takes what the files are for.
func (f *CRDFiles) AddFlags(flags *pflag.FlagSet, what string) {
	flags.StringSliceVarP(&f.paths, "filename", "f", nil, what+": a file, a folder with all below it, or - for stdin. Can be repeated.")
	flags.StringVarP(&f.kustomization, "kustomize", "k", "", "A folder with a kustomization, in place of -f. Nothing remote is fetched.")
	flags.BoolP("recursive", "R", true, "Folders are always read recursively.")
	flags.Lookup("recursive").Hidden = true
}

// Given reports whether either flag was.
func (f *CRDFiles) Given() bool { return len(f.paths) > 0 || f.kustomization != "" }

// Args returns the flags that name the same input.
func (f *CRDFiles) Args() []string {
	if f.kustomization != "" {
		return []string{"-k", f.kustomization}
	}
	var args []string
	for _, path := range f.paths {
		args = append(args, "-f", path)
	}
	return args
}

// Read takes further paths, since the shell expands -f *.yaml to arguments.
// It gives up at a signal, which a read of stdin would not notice.
func (f *CRDFiles) Read(cmd *cobra.Command, more ...string) error {
	f.paths = append(f.paths, more...)
	if f.kustomization != "" && len(f.paths) > 0 {
		return errors.New("-k takes one folder, and goes without -f")
	}
	done := make(chan error, 1)
	go func() {
		var err error
		if f.kustomization != "" {
			f.Found, err = manifests.Build(f.kustomization)
		} else {
			f.Found, err = manifests.Read(f.paths, cmd.InOrStdin())
		}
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
	f.ChangeFlags.AddFlags(env, cmd, "pruning")
	cmd.Flag("managed-fields").Usage = "With Keep and --subresource=status, go on past objects that admission refuses, " +
		"although their managedFields then name a version that is gone."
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
