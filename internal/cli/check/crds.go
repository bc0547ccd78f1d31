package check

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cli/command"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/preflight"
	"github.com/svm-controller/svm-controller/internal/provenance"
)

// crdOptions are those of check -f.
type crdOptions struct {
	command.CRDFiles
	allowUnsafe, callWebhook bool
	// sameCluster ends each printed command.
	sameCluster string
}

func (o *crdOptions) addFlags(flags *pflag.FlagSet) {
	o.AddFlags(flags, "The release's CRDs")
	flags.BoolVar(&o.allowUnsafe, "allow-unsafe", false, "Exit with 0 when the only findings are Unsafe, a conversion webhook that was not tried, or users of a version that could not be seen.")
	flags.BoolVar(&o.callWebhook, "call-webhook", false, "Send the objects to the conversion webhook that each CRD in the files names, to see what it makes of them.")
}

func (o *crdOptions) run(cmd *cobra.Command, env command.Env, config *rest.Config, etcd command.EtcdFlags) (printer.Result, error) {
	reports, err := preflight.Run(cmd.Context(), config, preflight.Options{CRDs: o.Found, Etcd: etcd, Clock: env.Clock, CallWebhook: o.callWebhook})
	if err != nil {
		return nil, err
	}
	for i := range reports {
		if reports[i].Command != "" {
			reports[i].Command += o.sameCluster
		}
	}
	out := NewOutput(reports, o.upgradeLine(reports))
	out.Audit = env.Audit(cmd, config, func() assurance.Coverage {
		counted, notSeen := preflight.Coverage(reports)
		return assurance.Coverage{Servers: provenance.Servers(cmd.Context(), config, env.Clock), Counted: counted, NotSeen: notSeen}
	})
	return out, command.Exit{Code: exitCode(reports, o.allowUnsafe)}
}

func (o *crdOptions) upgradeLine(reports []preflight.Report) string {
	var args []string
	for _, path := range o.Paths {
		args = append(args, "-f", path)
	}
	if slices.ContainsFunc(reports, func(r preflight.Report) bool { return len(r.Plan.Losses()) > 0 }) {
		args = append(args, "--dry-run", "--allow-field-loss") // A loss is never the first advice.
	}
	return command.Line("upgrade", args, pflag.NewFlagSet("", pflag.ContinueOnError)) + o.sameCluster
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
			case allowUnsafe && (finding.Verdict == preflight.Unsafe || finding.Reason == preflight.ReasonWebhookNotTried || finding.Reason == preflight.ReasonNotSeen):
			case finding.Verdict == preflight.Unknown:
				code = command.ExitUnknown
			default:
				return command.ExitFailed
			}
		}
	}
	return code
}
