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
}

// New returns the command.
func New(env command.Env) *cobra.Command {
	o := &options{env: env}
	cmd := &cobra.Command{
		Use:   "rotate --encryption-config FILE [--deploy COMMAND]",
		Short: "Rotate the encryption key, from making a new one to removing the old one",
		Long: `Add a new key for reading, make it write, migrate, verify, and remove the old key.

FILE is the EncryptionConfiguration that the API servers run. It is checked and
rewritten at each stage, and each stage waits until every API server has it. A
removed key is kept in a file beside it. After an interruption, the same command
carries on from the state that it finds. Before Kubernetes 1.34 it needs
--etcd-servers, to show that FILE is the one that the servers run.

Exit codes: 0 done; 1 failed or blocked; 2 wrong usage; 3 could not be determined.`,
		Example: `  kubectl svm rotate --encryption-config encryption.yaml --dry-run
  kubectl svm rotate --encryption-config encryption.yaml --deploy ./deploy.sh
  kubectl svm rotate --encryption-config encryption.yaml --provider secretbox`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	flags := cmd.Flags()
	flags.StringVar(&o.Path, "encryption-config", "", "The EncryptionConfiguration that the API servers run. It is rewritten at each stage.")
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
	return errors.Join(err, command.NotEmpty(cmd, "deploy", "provider", "kms-key-id"), o.change.Complete(cmd))
}

func (o *options) Run(cmd *cobra.Command, clients *cluster.Clients) (printer.Result, error) {
	o.Migrate = o.change.Migrate
	o.DryRun = o.change.DryRun
	o.DeployInput = o.env.In
	o.DeployOutput = o.env.ErrOut
	o.Note = o.env.Note
	o.Starting = func(plan rotate.Plan) {
		o.env.Note(fmt.Sprintf("Stage %d of %d: %s", plan.Done+1, len(plan.Stages), describe(plan, plan.Stages[plan.Done])))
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
