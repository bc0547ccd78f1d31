package check

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cli/command"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/cluster"
	keycheck "github.com/svm-controller/svm-controller/internal/keys/check"
	"github.com/svm-controller/svm-controller/internal/keys/rotate"
)

// keyOptions are those of check --encryption-config.
type keyOptions struct {
	keycheck.Options
	next, current string
}

func (o *keyOptions) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&o.next, "encryption-config", "",
		"The EncryptionConfiguration that is to be deployed (- for standard input). Its secrets stay in this process.")
	cmd.Flags().StringVar(&o.current, "current", "", "The EncryptionConfiguration that the API servers have loaded now.")
	command.AddSnapshot(cmd, &o.Snapshot.Path)
	command.AddUseKMS(cmd, &o.UseKMS)
}

func (o *keyOptions) read(cmd *cobra.Command, etcdPrefix string) error {
	o.Snapshot.Prefix = etcdPrefix
	if o.Snapshot.Path != "" && o.Etcd != nil {
		return errors.New("say what to read in one way: --etcd-servers or --snapshot")
	}
	if o.next == "-" && o.current == "-" {
		return errors.New("only one of the files can be standard input")
	}
	o.NextIsArchive = rotate.IsArchive(o.next)
	next, nextErr := command.ReadLoadableKeyFile(cmd, o.next)
	current, currentErr := command.ReadLoadableKeyFile(cmd, o.current)
	o.Next = next.Config
	o.Current = current.Config
	return errors.Join(nextErr, currentErr)
}

func (o *keyOptions) run(cmd *cobra.Command, env command.Env, connect command.Connect) (printer.Result, error) {
	var clients *cluster.Clients
	if o.Snapshot.Path == "" {
		var err error
		clients, err = connect()
		if err != nil && o.Etcd == nil { // With etcd, the check can do without a kubeconfig.
			return nil, err
		}
	}
	options := o.Options
	options.Clock = env.Clock
	report, err := keycheck.Run(cmd.Context(), clients, options)
	if err != nil {
		return nil, err
	}
	out := NewKeysOutput(report, command.CommandLine(cmd)("migrate", "--encryption-config", o.next))
	out.Audit = env.Audit(cmd, clients, func() assurance.Coverage { return report.Coverage })
	return out, command.ExitForSafety(report.Verdict)
}
