package check

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cli/command"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/encryption"
	"github.com/svm-controller/svm-controller/internal/keycheck"
)

// keyOptions are those of check --encryption-config.
type keyOptions struct {
	keycheck.Options
	next, current string
}

func (o *keyOptions) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&o.next, "encryption-config", "", "The EncryptionConfiguration that is to be deployed (- for standard input). Its secrets stay in this process.")
	cmd.Flags().StringVar(&o.current, "current", "", "The EncryptionConfiguration that the API servers have loaded now.")
	command.AddSnapshot(cmd, &o.Snapshot)
	command.AddUseKMS(cmd, &o.UseKMS)
}

func (o *keyOptions) read(cmd *cobra.Command, etcd command.EtcdFlags) error {
	if o.Etcd = etcd; o.Snapshot != "" && len(etcd.Servers) > 0 {
		return errors.New("say what to read in one way: --etcd-servers or --snapshot")
	}
	if o.next == "-" && o.current == "-" {
		return errors.New("only one of the files can be standard input")
	}
	var nextErr, currentErr error
	o.Next, nextErr = readWithSecrets(cmd, o.next)
	o.Current, currentErr = readWithSecrets(cmd, o.current)
	return errors.Join(nextErr, currentErr)
}

func readWithSecrets(cmd *cobra.Command, path string) (*encryption.Config, error) {
	file, err := command.ReadEncryptionConfig(cmd, path)
	if err == nil && file != nil && file.Refusal() != nil {
		return nil, fmt.Errorf("%s: no API server would load it: %w", path, file.Refusal())
	}
	return file, err
}

func (o *keyOptions) run(cmd *cobra.Command, env command.Env, connect command.Connect) (_ printer.Result, err error) {
	var config *rest.Config
	if o.Snapshot == "" {
		if config, err = connect(); err != nil && len(o.Etcd.Servers) == 0 {
			return nil, err
		}
	}
	options := o.Options
	options.Clock = env.Clock
	report, err := keycheck.Run(cmd.Context(), config, options)
	if err != nil {
		return nil, err
	}
	out := NewKeysOutput(report, command.CommandLine(cmd)("migrate", "--encryption-config", o.next))
	out.Audit = env.Audit(cmd, config, func() assurance.Coverage { return report.Coverage })
	return out, command.ExitForSafety(report.Verdict)
}
