package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/svm-controller/svm-controller/internal/cli/cmdline"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// answerTimeout is how long a cluster has to show that it is there, unless --request-timeout says.
const answerTimeout = 10 * time.Second

// contextFlags choose several clusters.
type contextFlags struct {
	names []string
	all   bool
}

func (f *contextFlags) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringSliceVar(&f.names, "contexts", nil, "Run on these contexts of the kubeconfig, side by side. The exit code is the worst.")
	cmd.Flags().BoolVar(&f.all, "all-contexts", false, "Run on every context of the kubeconfig.")
}

// resolve returns nil if the command is for one cluster.
func (f *contextFlags) resolve(cmd *cobra.Command, kubeconfig *genericclioptions.ConfigFlags) ([]string, error) {
	if !f.all && !cmd.Flags().Changed("contexts") {
		return nil, nil
	}
	named := len(f.names) > 0
	if f.all == named { // Both, or neither.
		return nil, errors.New("name the clusters in one way: --contexts A,B or --all-contexts")
	}
	// One cluster's address, credentials or etcd must not be used for the others.
	forOneCluster := []string{
		"context", "cluster", "server", "user", "token", "client-certificate", "client-key", "etcd-servers", "snapshot",
	}
	for _, name := range forOneCluster {
		if cmd.Flags().Changed(name) {
			return nil, fmt.Errorf("--%s is for one cluster, so it cannot go with several contexts", name)
		}
	}
	loaded, err := kubeconfig.ToRawKubeConfigLoader().RawConfig()
	if err != nil {
		return nil, err
	}
	if f.all && len(loaded.Contexts) == 0 {
		return nil, errors.New("the kubeconfig has no context")
	}
	if f.all {
		return slices.Sorted(maps.Keys(loaded.Contexts)), nil
	}
	var names []string
	for _, name := range f.names {
		if loaded.Contexts[name] == nil {
			return nil, fmt.Errorf("the kubeconfig has no context %q", name)
		}
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names, nil
}

func (e Env) runOnEach(cmd *cobra.Command, steps Steps, contexts []string) (printer.Result, error) {
	out := printer.Clusters{Clusters: make([]printer.Cluster, len(contexts))}
	builder := cmdline.New(cmd)
	var running sync.WaitGroup
	for i, name := range contexts {
		e.kubeconfig.Context = &name
		clients, err := e.connect()
		running.Go(func() {
			out.Clusters[i] = runOn(withBuilder(cmd, builder.InContext(name)), steps, name, clients, err)
			e.Note(name + ": " + out.Clusters[i].Verdict)
		})
	}
	running.Wait()
	// As among verdicts, what is known to be unsafe outweighs what is unknown.
	byWeight := []int{ExitOK, ExitUnknown, ExitUsage, ExitFailed, ExitInterrupted}
	worst := slices.MaxFunc(out.Clusters, func(a, b printer.Cluster) int {
		return slices.Index(byWeight, a.ExitCode) - slices.Index(byWeight, b.ExitCode)
	})
	return out, Exit{Code: worst.ExitCode}
}

// runOn is given the result of connecting to the context: clients, or else err.
func runOn(cmd *cobra.Command, steps Steps, name string, clients *cluster.Clients, err error) printer.Cluster {
	var result printer.Result
	if err == nil {
		err = checkReachable(cmd.Context(), clients)
	}
	if err == nil {
		result, err = steps.run(cmd, func() (*cluster.Clients, error) { return clients, nil })
	}
	exit := withRemedies(exitFor(err, cmd.Context().Err() != nil), CommandLine(cmd))
	row := printer.Cluster{
		Context:  name,
		ExitCode: exit.Code,
		Verdict:  string(verdict.Unknown),
		Summary:  exit.Error(),
		Error:    exit.Error(),
	}
	if result, ok := result.(printer.Row); ok {
		row.Result = result
		row.Verdict, row.Summary = result.Summary()
	}
	return row
}

// checkReachable fails fast for a cluster that is down, where a command would wait for one request after another.
func checkReachable(ctx context.Context, clients *cluster.Clients) error {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(clients.Config.Timeout, answerTimeout))
	defer cancel()
	err := clients.Discovery.RESTClient().Get().AbsPath("/version").MaxRetries(0).Do(ctx).Error()
	if err != nil && !apierrors.IsForbidden(err) {
		return unreachable(err)
	}
	return nil
}
