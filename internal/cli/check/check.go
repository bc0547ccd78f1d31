// Package check is kubectl svm check.
package check

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/svm-controller/svm-controller/internal/cli/command"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/etcd/live"
)

type options struct {
	env  command.Env
	crds crdOptions
	keys keyOptions
	etcd command.EtcdFlags
}

// New returns the command.
func New(env command.Env) *cobra.Command {
	o := &options{env: env}
	cmd := &cobra.Command{
		Use:   "check (-f PATH | -k DIR | --encryption-config FILE)",
		Short: "Say what would go wrong if this release of CRDs were installed, or this EncryptionConfiguration deployed",
		Example: `  kubectl svm check -f crds/
  kubectl svm check -k config/default
  helm template shop ./chart -n shop --include-crds | kubectl svm check -f -
  kubectl svm check --encryption-config next.yaml --current encryption.yaml
  kubectl svm check --encryption-config next.yaml --snapshot backup.db`,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	o.crds.addFlags(cmd.Flags())
	o.keys.addFlags(cmd)
	o.etcd.AddFlags(cmd.Flags())
	return env.Bind(cmd, command.Steps{Complete: o.Complete, RunOffline: o.Run, ManyClusters: true})
}

func (o *options) Complete(cmd *cobra.Command, args []string) error {
	reader, err := live.Open(cmd.Context(), o.etcd)
	if err != nil {
		return err
	}
	o.crds.etcd = reader
	o.keys.Etcd = reader
	ofCRDs := o.crds.Given()
	ofKeys := o.keys.next != ""
	switch {
	case ofCRDs == ofKeys:
		return errors.New("name the release with -f PATH or -k DIR, or else an EncryptionConfiguration with --encryption-config FILE")
	case ofCRDs:
		if err := onlyWith(cmd, "--encryption-config", "current", "snapshot", "use-kms"); err != nil {
			return err
		}
		return o.crds.Read(cmd, args...)
	case len(args) > 0:
		return fmt.Errorf("unexpected argument %q: name the servers' file with --current", args[0])
	}
	return errors.Join(onlyWith(cmd, "-f", "allow-unsafe", "call-webhook"), o.keys.read(cmd, o.etcd.Prefix))
}

func onlyWith(cmd *cobra.Command, other string, flags ...string) (err error) {
	for _, name := range flags {
		if cmd.Flag(name).Changed {
			err = errors.Join(err, fmt.Errorf("--%s goes with %s", name, other))
		}
	}
	return err
}

func (o *options) Run(cmd *cobra.Command, connect command.Connect) (printer.Result, error) {
	if o.keys.next != "" {
		return o.keys.run(cmd, o.env, connect)
	}
	clients, err := connect()
	if err != nil {
		return nil, err
	}
	return o.crds.run(cmd, o.env, clients)
}
