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
	"github.com/svm-controller/svm-controller/internal/etcd"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// crdOptions are those of check -f.
type crdOptions struct {
	command.CRDFiles
	allowUnsafe, callWebhook bool
	// etcd is nil without --etcd-servers.
	etcd etcd.Reader
}

func (o *crdOptions) addFlags(flags *pflag.FlagSet) {
	o.AddFlags(flags, "The release")
	flags.BoolVar(&o.allowUnsafe, "allow-unsafe", false,
		"Exit with 0 when the only findings are Unsafe, a conversion webhook that was not tried, "+
			"or users of a version or API servers that could not be seen.")
	flags.BoolVar(&o.callWebhook, "call-webhook", false,
		"Send the objects to the conversion webhook that each CRD in the files names, to see what it makes of them.")
}

func (o *crdOptions) run(cmd *cobra.Command, env command.Env, clients *cluster.Clients) (printer.Result, error) {
	options := crdcheck.Options{Release: o.Found, Etcd: o.etcd}
	if o.callWebhook {
		options.Webhooks = crdcheck.AllWebhooks
	}
	result, err := crdcheck.Run(cmd.Context(), clients, options)
	if err != nil {
		return nil, err
	}
	reports := result.Reports
	out := NewOutput(result, o.upgradeCommand(reports), command.CommandLine(cmd))
	out.Audit = env.Audit(cmd, clients, func() assurance.Coverage {
		counted, notSeen := crdcheck.Coverage(reports)
		return assurance.Coverage{Servers: provenance.ReadServers(cmd.Context(), clients), Counted: counted, NotSeen: notSeen}
	})
	return out, command.Exit{Code: exitCode(reports, o.allowUnsafe)}
}

// upgradeCommand is a dry run if anything has to be allowed, since harm is never the first advice.
func (o *crdOptions) upgradeCommand(reports []crdcheck.Report) []string {
	args := append([]string{"upgrade"}, o.Args()...)
	overrides := sets.New[string]()
	prepare := false
	for _, report := range reports {
		findings := report.Plan.Findings()
		if report.Plan.OnlyNeedsPreparing() {
			prepare = true
			findings = report.Plan.Losses()
		}
		for _, finding := range findings {
			overrides.Insert(string(finding.Remedy.Override))
		}
	}
	if prepare {
		args = append(args, "--prepare")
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
