// Package check is kubectl svm check.
package check

import (
	"errors"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/internal/cli/command"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
)

type options struct {
	crds crdOptions
	etcd command.EtcdFlags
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
	o.crds.addFlags(cmd.Flags())
	o.etcd.AddFlags(cmd.Flags())
	return env.Bind(cmd, command.Steps{Complete: o.Complete, Run: o.Run})
}

func (o *options) Complete(cmd *cobra.Command, args []string) error {
	if len(o.crds.paths) == 0 {
		return errors.New("name the CRDs with -f PATH")
	}
	if err := o.etcd.Validate(); err != nil {
		return err
	}
	return o.crds.read(cmd, args)
}

func (o *options) Run(cmd *cobra.Command, config *rest.Config) (printer.Result, error) {
	return o.crds.run(cmd, config, o.etcd)
}
