package cli

import (
	"context"

	"github.com/spf13/cobra"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/svm-controller/svm-controller/internal/manifests"
	"github.com/svm-controller/svm-controller/internal/preflight"
)

type checkOptions struct {
	paths       []string
	allowUnsafe bool
	format      outputFormat
}

func newCheckCommand(a *app) *cobra.Command {
	var o checkOptions
	cmd := &cobra.Command{
		Use:   "check -f PATH",
		Short: "Say what would go wrong if these CRDs were applied",
		Example: `  kubectl svm check -f crds/
  helm template my-release ./chart --include-crds | kubectl svm check -f -`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(o.paths) == 0 {
				return usageErrorf("name the CRDs with -f PATH")
			}
			o.paths = append(o.paths, args...) // The shell expands -f *.yaml to these.
			return a.check(cmd.Context(), o)
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVarP(&o.paths, "filename", "f", nil, "A file, a folder with all below it, or - for stdin. Can be repeated.")
	flags.BoolVar(&o.allowUnsafe, "allow-unsafe", false, "Exit with 0 when the only findings are objects that would become invalid or lose fields.")
	flags.BoolP("recursive", "R", true, "Folders are always read recursively.")
	flags.Lookup("recursive").Hidden = true
	o.format.addFlag(cmd)
	return cmd
}

func (a *app) check(ctx context.Context, o checkOptions) error {
	found, err := a.readManifests(ctx, o.paths)
	if err != nil {
		return err
	}
	cluster, err := connect(a, preflight.New)
	if err != nil {
		return err
	}
	var crds []*apiextensionsv1.CustomResourceDefinition
	for _, crd := range found {
		crds = append(crds, crd.CustomResourceDefinition)
	}
	reports, err := cluster.Check(ctx, crds)
	if err != nil {
		return err
	}
	for i := range reports {
		reports[i].Source = found[i].Source
	}
	result := newCheckResult(reports)
	if err := a.print(o.format, result); err != nil {
		return err
	}
	return exitWith(result.exitCode(o.allowUnsafe))
}

// readManifests gives up when ctx ends, which a read of stdin would not notice.
func (a *app) readManifests(ctx context.Context, paths []string) ([]manifests.CRD, error) {
	var crds []manifests.CRD
	done := make(chan error, 1)
	go func() {
		var err error
		crds, err = manifests.Read(paths, a.In)
		done <- err
	}()
	select {
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case err := <-done:
		if err != nil {
			return nil, usageError(err)
		}
		return crds, nil
	}
}

type checkResult struct {
	Verdict preflight.Verdict `json:"verdict"`
	CRDs    []checkedCRD      `json:"crds"`
}

type checkedCRD struct {
	Name      string            `json:"name"`
	Source    string            `json:"source,omitempty"`
	Verdict   preflight.Verdict `json:"verdict"`
	Installed bool              `json:"installed"`
	Objects   int               `json:"objects"`
	Command   string            `json:"command,omitempty"`
	Findings  []checkFinding    `json:"findings,omitempty"`
}

type checkFinding struct {
	Verdict  preflight.Verdict `json:"verdict"`
	Reason   string            `json:"reason"`
	Message  string            `json:"message"`
	Objects  int               `json:"objects,omitempty"`
	Examples []string          `json:"examples,omitempty"`
}

func newCheckResult(reports []preflight.Report) checkResult {
	out := checkResult{Verdict: preflight.Fine}
	for _, r := range reports {
		crd := checkedCRD{Name: r.Name, Source: r.Source, Verdict: r.Verdict, Installed: r.Installed, Objects: r.Objects, Command: r.Command}
		for _, f := range r.Findings {
			crd.Findings = append(crd.Findings, checkFinding{Verdict: f.Verdict, Reason: f.Reason, Message: f.Message, Objects: f.Objects, Examples: f.Examples})
		}
		out.Verdict, out.CRDs = preflight.Worse(out.Verdict, r.Verdict), append(out.CRDs, crd)
	}
	return out
}

func (r checkResult) exitCode(allowUnsafe bool) int {
	code := exitOK
	for _, crd := range r.CRDs {
		for _, finding := range crd.Findings {
			switch {
			case finding.Verdict == preflight.Unknown:
				code = exitUnknown
			case finding.Verdict == preflight.Fine, finding.Verdict == preflight.Unsafe && allowUnsafe:
			default:
				return exitFailed
			}
		}
	}
	return code
}
