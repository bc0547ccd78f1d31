package check

import (
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cli/command"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/cluster/provenance"
	crdcheck "github.com/svm-controller/svm-controller/internal/crds/check"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/etcd/live"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// crdOptions are those of check -f.
type crdOptions struct {
	command.CRDFiles
	allowUnsafe, callWebhook bool
}

func (o *crdOptions) addFlags(flags *pflag.FlagSet) {
	o.AddFlags(flags, "The release's CRDs")
	flags.BoolVar(&o.allowUnsafe, "allow-unsafe", false,
		"Exit with 0 when the only findings are Unsafe, a conversion webhook that was not tried, "+
			"or users of a version or API servers that could not be seen.")
	flags.BoolVar(&o.callWebhook, "call-webhook", false,
		"Send the objects to the conversion webhook that each CRD in the files names, to see what it makes of them.")
}

func (o *crdOptions) run(cmd *cobra.Command, env command.Env, clients *cluster.Clients, etcd command.EtcdFlags) (printer.Result, error) {
	reader, err := live.Open(cmd.Context(), etcd)
	if err != nil {
		return nil, err
	}
	options := crdcheck.Options{CRDs: o.Found, Etcd: reader}
	if o.callWebhook {
		options.Webhooks = crdcheck.AllWebhooks
	}
	reports, err := crdcheck.Run(cmd.Context(), clients, options)
	if err != nil {
		return nil, err
	}
	out := NewOutput(reports, o.upgradeCommand(reports), command.CommandLine(cmd))
	out.Audit = env.Audit(cmd, clients, func() assurance.Coverage {
		counted, notSeen := crdcheck.Coverage(reports)
		return assurance.Coverage{Servers: provenance.ReadServers(cmd.Context(), clients), Counted: counted, NotSeen: notSeen}
	})
	return out, command.Exit{Code: exitCode(reports, o.allowUnsafe)}
}

// upgradeCommand is a dry run if anything has to be allowed, since harm is never the first advice.
func (o *crdOptions) upgradeCommand(reports []crdcheck.Report) []string {
	args := []string{"upgrade"}
	for _, path := range o.Paths {
		args = append(args, "-f", path)
	}
	overrides := sets.New[string]()
	for _, report := range reports {
		for _, finding := range report.Plan.Findings() {
			overrides.Insert(finding.Remedy.Override.Flag)
		}
	}
	overrides.Delete("")
	if len(overrides) == 0 {
		return args
	}
	args = append(args, "--dry-run")
	if o.callWebhook {
		args = append(args, "--call-webhook")
	}
	return append(args, sets.List(overrides)...)
}

// exitCode goes by the findings, since --allow-unsafe waives some. A verdict that they do not explain is never a success.
func exitCode(reports []crdcheck.Report, allowUnsafe bool) int {
	code := command.ExitOK
	for _, crd := range reports {
		explained := slices.ContainsFunc(crd.Findings, func(finding verdict.Finding) bool { return finding.Verdict == crd.Verdict })
		if crd.Verdict != verdict.Fine && !explained {
			code = command.ExitUnknown
		}
		for _, finding := range crd.Findings {
			switch {
			case finding.Verdict == verdict.Fine:
			case allowUnsafe && plan.AllowedInCheck(finding):
			case finding.Verdict == verdict.Unknown:
				code = command.ExitUnknown
			default:
				return command.ExitFailed
			}
		}
	}
	return code
}
