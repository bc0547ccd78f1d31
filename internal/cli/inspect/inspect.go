// Package inspect is kubectl svm inspect.
package inspect

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/svm-controller/svm-controller/internal/cli/command"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/etcd/live"
	"github.com/svm-controller/svm-controller/internal/keys/verify"
)

type options struct {
	verify.InspectOptions
	etcd command.EtcdFlags
	path string
}

// New returns the command.
func New(env command.Env) *cobra.Command {
	o := &options{}
	cmd := &cobra.Command{
		Use:   "inspect (--etcd-servers URL | --snapshot FILE) [--encryption-config FILE]",
		Short: "Say what etcd or a snapshot holds, and which keys it needs, with no API server",
		Long: `Count what etcd or a snapshot holds, by resource, key and version, and name what cannot be read.
With --encryption-config, decrypt and decode every value. It needs no API server, and writes nothing.

Exit codes: 0 nothing is wrong; 1 something cannot be read; 2 wrong usage, or a
damaged file; 3 not everything could be tried.`,
		Example: `  kubectl svm inspect --snapshot backup.db
  kubectl svm inspect --snapshot backup.db --encryption-config encryption.yaml
  kubectl svm inspect --etcd-servers https://127.0.0.1:2379 \
    --etcd-cafile ca.crt --etcd-certfile client.crt --etcd-keyfile client.key`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	cmd.Flags().StringVar(&o.path, "encryption-config", "",
		"An EncryptionConfiguration file (- for standard input) to decrypt with. Its secrets stay in this process.")
	command.AddSnapshot(cmd, &o.Snapshot.Path)
	command.AddUseKMS(cmd, &o.UseKMS)
	o.etcd.AddFlags(cmd.Flags())
	return env.Bind(cmd, command.Steps{Complete: o.Complete, RunOffline: o.Run})
}

func (o *options) Complete(cmd *cobra.Command, _ []string) (err error) {
	o.File, err = command.ReadEncryptionConfig(cmd, o.path)
	if (o.Snapshot.Path == "") == (len(o.etcd.Servers) == 0) {
		err = errors.Join(err, errors.New("say what to read in one way: --etcd-servers or --snapshot"))
	}
	if o.UseKMS && o.path == "" {
		err = errors.Join(err, errors.New("--use-kms needs --encryption-config"))
	}
	o.Snapshot.Prefix = o.etcd.Prefix
	reader, etcdErr := live.Open(cmd.Context(), o.etcd)
	o.Etcd = reader
	return errors.Join(err, etcdErr)
}

func (o *options) Run(cmd *cobra.Command, _ command.Connect) (printer.Result, error) {
	result, err := verify.Inspect(cmd.Context(), o.InspectOptions)
	if err != nil {
		return nil, err
	}
	return NewOutput(result), command.ExitForSafety(result.Verdict)
}
