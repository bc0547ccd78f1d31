// Package check is kubectl svm check.
package check

import (
	"context"
	"errors"

	"github.com/spf13/cobra"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/internal/cli/command"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/manifests"
	"github.com/svm-controller/svm-controller/internal/preflight"
)

type options struct {
	paths       []string
	allowUnsafe bool
	found       []manifests.CRD
}

// New returns the command.
func New(env command.Env) *cobra.Command {
	o := &options{}
	cmd := &cobra.Command{
		Use:   "check -f PATH",
		Short: "Say what would go wrong if these CRDs were applied",
		Example: `  kubectl svm check -f crds/
  helm template my-release ./chart --include-crds | kubectl svm check -f -`,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	flags := cmd.Flags()
	flags.StringSliceVarP(&o.paths, "filename", "f", nil, "A file, a folder with all below it, or - for stdin. Can be repeated.")
	flags.BoolVar(&o.allowUnsafe, "allow-unsafe", false, "Exit with 0 when the only findings are objects that would become invalid or lose fields.")
	flags.BoolP("recursive", "R", true, "Folders are always read recursively.")
	flags.Lookup("recursive").Hidden = true
	return env.Bind(cmd, command.Steps{Complete: o.Complete, Run: o.Run})
}

// Complete gives up at a signal, which a read of stdin would not notice.
func (o *options) Complete(cmd *cobra.Command, args []string) error {
	if len(o.paths) == 0 {
		return errors.New("name the CRDs with -f PATH")
	}
	done := make(chan error, 1)
	go func() {
		var err error
		o.found, err = manifests.Read(append(o.paths, args...), cmd.InOrStdin()) // The shell expands -f *.yaml to args.
		done <- err
	}()
	select {
	case <-cmd.Context().Done():
		return context.Cause(cmd.Context())
	case err := <-done:
		return err
	}
}

func (o *options) Run(cmd *cobra.Command, config *rest.Config) (printer.Result, error) {
	cluster, err := preflight.New(config)
	if err != nil {
		return nil, err
	}
	var crds []*apiextensionsv1.CustomResourceDefinition
	for _, crd := range o.found {
		crds = append(crds, crd.CustomResourceDefinition)
	}
	reports, err := cluster.Check(cmd.Context(), crds)
	if err != nil {
		return nil, err
	}
	for i := range reports {
		reports[i].Source = o.found[i].Source
	}
	return NewOutput(reports), command.Exit{Code: exitCode(reports, o.allowUnsafe)}
}

func exitCode(reports []preflight.Report, allowUnsafe bool) int {
	code := command.ExitOK
	for _, crd := range reports {
		for _, finding := range crd.Findings {
			switch {
			case finding.Verdict == preflight.Unknown:
				code = command.ExitUnknown
			case finding.Verdict == preflight.Fine, finding.Verdict == preflight.Unsafe && allowUnsafe:
			default:
				return command.ExitFailed
			}
		}
	}
	return code
}
