package check

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/internal/cli/command"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/manifests"
	"github.com/svm-controller/svm-controller/internal/preflight"
)

// crdOptions are those of check -f.
type crdOptions struct {
	paths                    []string
	allowUnsafe, callWebhook bool
	found                    []manifests.CRD
}

func (o *crdOptions) addFlags(flags *pflag.FlagSet) {
	flags.StringSliceVarP(&o.paths, "filename", "f", nil, "A file, a folder with all below it, or - for stdin. Can be repeated.")
	flags.BoolVar(&o.allowUnsafe, "allow-unsafe", false, "Exit with 0 when the only findings are objects that would become invalid or lose fields, or a conversion webhook that was not tried.")
	flags.BoolVar(&o.callWebhook, "call-webhook", false, "Send the objects to the conversion webhook that each CRD in the files names, to see what it makes of them.")
	flags.BoolP("recursive", "R", true, "Folders are always read recursively.")
	flags.Lookup("recursive").Hidden = true
}

// read gives up at a signal, which a read of stdin would not notice.
func (o *crdOptions) read(cmd *cobra.Command, args []string) error {
	done := make(chan error, 1)
	go func() {
		var err error
		o.found, err = manifests.Read(slices.Concat(o.paths, args), cmd.InOrStdin()) // The shell expands -f *.yaml to args.
		done <- err
	}()
	select {
	case <-cmd.Context().Done():
		return context.Cause(cmd.Context())
	case err := <-done:
		return err
	}
}

func (o *crdOptions) run(cmd *cobra.Command, config *rest.Config, etcd command.EtcdFlags) (printer.Result, error) {
	reports, err := preflight.Run(cmd.Context(), config, preflight.Options{CRDs: o.found, Etcd: etcd, CallWebhook: o.callWebhook})
	if err != nil {
		return nil, err
	}
	for i := range reports {
		if reports[i].Command != "" {
			reports[i].Command += clusterFlags(cmd)
		}
	}
	return NewOutput(reports), command.Exit{Code: exitCode(reports, o.allowUnsafe)}
}

// clusterFlags returns the flags, as they were given, that take a printed command to the same cluster and etcd.
func clusterFlags(cmd *cobra.Command) string {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if strings.HasPrefix(flag.Name, "etcd-") || cmd.InheritedFlags().Lookup(flag.Name) != nil {
			flags.AddFlag(flag)
		}
	})
	return strings.TrimPrefix(command.Line("migrate", nil, flags), "kubectl svm migrate")
}

// exitCode goes by the findings, since --allow-unsafe waives some. A verdict that they do not explain is never a success.
func exitCode(reports []preflight.Report, allowUnsafe bool) int {
	code := command.ExitOK
	for _, crd := range reports {
		if crd.Verdict != preflight.Fine && !slices.ContainsFunc(crd.Findings, func(f preflight.Finding) bool { return f.Verdict == crd.Verdict }) {
			code = command.ExitUnknown
		}
		for _, finding := range crd.Findings {
			switch {
			case finding.Verdict == preflight.Fine:
			case allowUnsafe && (finding.Verdict == preflight.Unsafe || finding.Reason == preflight.ReasonWebhookNotTried):
			case finding.Verdict == preflight.Unknown:
				code = command.ExitUnknown
			default:
				return command.ExitFailed
			}
		}
	}
	return code
}
