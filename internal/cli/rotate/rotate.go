// Package rotate is kubectl svm rotate.
package rotate

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/svm-controller/svm-controller/internal/cli/command"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/cluster"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/keys/rotate"
)

type options struct {
	rotate.Options
	env    command.Env
	change command.ChangeFlags
	next   string
}

// New returns the command.
func New(env command.Env) *cobra.Command {
	o := &options{env: env}
	cmd := &cobra.Command{
		Use:   "rotate --encryption-config FILE [--to NEXT | --abort] [--deploy COMMAND]",
		Short: "Rotate the encryption key, turn encryption on, or make any other change of the EncryptionConfiguration",
		Long: `Add a new key for reading, make it write, migrate, verify, and remove the old key.
With --to, end on the file NEXT instead, by whichever of those stages it takes.
If FILE does not exist and no API server has one, turn encryption on.

FILE is the EncryptionConfiguration that the API servers run. It is checked and
rewritten at each stage, and each stage waits until every API server has it. A
removed key is kept in a file beside it. After an interruption, the same command
carries on from the state that it finds. Before Kubernetes 1.34 it needs
--etcd-servers, to show that FILE is the one that the servers run.`,
		Example: `  kubectl svm rotate --encryption-config encryption.yaml --dry-run
  kubectl svm rotate --encryption-config encryption.yaml --deploy ./deploy.sh
  kubectl svm rotate --encryption-config encryption.yaml --to next.yaml --deploy ./deploy.sh
  kubectl svm rotate --encryption-config encryption.yaml --abort --deploy ./deploy.sh`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	flags := cmd.Flags()
	flags.StringVar(&o.Path, "encryption-config", "", "The EncryptionConfiguration that the API servers run. It is rewritten at each stage.")
	flags.StringVar(&o.next, "to", "", "The EncryptionConfiguration to end on, in place of FILE with a new key. It is only read.")
	flags.BoolVar(&o.Abort, "abort", false, "End the unfinished rotation, on a file that writes as the original did and reads everything.")
	flags.StringVar(&o.Deploy, "deploy", "",
		"A shell command that takes the file at $SVM_ENCRYPTION_CONFIG to every API server. Without it, you are asked to.")
	command.AddChoice(cmd, &o.Provider, "provider", "The provider of the new key, if not that of the old one",
		keyconfig.AESCBC, keyconfig.AESGCM, keyconfig.Secretbox, keyconfig.KMS)
	flags.StringVar(&o.KMSEndpoint, "kms-endpoint", "", "The socket of the KMS v2 plugin for --provider kms, such as unix:///run/kms.sock.")
	flags.StringVar(&o.KMSKeyID, "kms-key-id", "", "The key ID to wait for, where a KMS v2 plugin has the key. By default, any new one.")
	flags.StringArrayVar(&o.ForgetServers, "forget-server", nil,
		"Give up an API server that is gone for good, by its hostname or its Lease's name. May be repeated.")
	command.AddUseKMS(cmd, &o.UseKMS)
	o.change.AddFlags(env, cmd)
	return env.Bind(cmd, command.Steps{Complete: o.Complete, Run: o.Run})
}

// Complete reports every problem at once.
func (o *options) Complete(cmd *cobra.Command, _ []string) (err error) {
	if o.Path == "" || o.Path == "-" {
		err = errors.New("name the file to rewrite with --encryption-config FILE")
	}
	if (o.Provider == keyconfig.KMS) != (o.KMSEndpoint != "") {
		err = errors.Join(err, errors.New("--provider kms and --kms-endpoint go together"))
	} else if o.KMSEndpoint != "" && !strings.HasPrefix(o.KMSEndpoint, "unix:///") {
		err = errors.Join(err, errors.New("--kms-endpoint must be a socket, such as unix:///run/kms.sock"))
	}
	makesKey := o.Provider != "" || o.KMSKeyID != ""
	switch {
	case o.Abort && (makesKey || o.next != ""):
		err = errors.Join(err, errors.New("--abort goes without --to, --provider and --kms-key-id"))
	case o.next != "" && makesKey:
		err = errors.Join(err, errors.New("--to names the keys, so leave out --provider and --kms-key-id"))
	case o.next != "":
		next, readErr := command.ReadLoadableKeyFile(cmd, o.next)
		o.To = next.Text
		err = errors.Join(err, readErr)
	}
	return errors.Join(err, o.change.Complete(cmd))
}

func (o *options) Run(cmd *cobra.Command, clients *cluster.Clients) (printer.Result, error) {
	o.Migrate = o.change.Migrate
	o.DryRun = o.change.DryRun
	o.DeployInput = o.env.In
	o.DeployOutput = o.env.ErrOut
	o.Note = o.env.Note
	o.Starting = func(plan rotate.Plan) {
		o.env.Note(fmt.Sprintf("Stage %d of %d: %s", plan.Done+1, len(plan.Stages), describe(plan, plan.Stages[plan.Done])))
		if plan.Stages[plan.Done] == rotate.Enable {
			for line := range strings.Lines(howToEnable(plan.Path)) {
				o.env.Note(strings.TrimSuffix(line, "\n"))
			}
		}
	}
	var result rotate.Result
	err := o.change.WithinDeadline(cmd.Context(), func(ctx context.Context) (err error) {
		o.Confirm = func(plan rotate.Plan) error {
			return o.change.Confirm(ctx, newStages(plan))
		}
		result, err = rotate.Run(ctx, clients, o.Options)
		return err
	})
	if len(result.Stages) == 0 {
		return nil, err
	}
	return NewOutput(result, o.DryRun, err == nil), err
}
