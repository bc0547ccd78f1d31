// Package rotate is kubectl svm rotate.
package rotate

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"
	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/internal/cli/command"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/encryption"
	"github.com/svm-controller/svm-controller/internal/rotate"
)

var errDeadline = errors.New("the time given with --active-deadline-seconds ran out")

type options struct {
	rotate.Options
	env       command.Env
	yes       bool
	specFlags command.SpecFlags
	engine    command.EngineFlags
	etcd      command.EtcdFlags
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
removed key is kept in a file beside it. After any interruption, the same command
carries on.

Exit codes: 0 done; 1 failed or blocked; 2 wrong usage; 3 could not be determined.`,
		Example: `  kubectl svm rotate --encryption-config encryption.yaml --dry-run
  kubectl svm rotate --encryption-config encryption.yaml --deploy ./deploy.sh
  kubectl svm rotate --encryption-config encryption.yaml --provider secretbox`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	flags := cmd.Flags()
	flags.StringVar(&o.Path, "encryption-config", "", "The EncryptionConfiguration that the API servers run. It is rewritten at each stage.")
	flags.StringVar(&o.Deploy, "deploy", "", "A shell command that takes the file at $SVM_ENCRYPTION_CONFIG to every API server. Without it, you are asked to.")
	command.AddChoice(cmd, &o.Provider, "provider", "The provider of the new key, if not that of the old one", encryption.AESCBC, encryption.AESGCM, encryption.Secretbox, encryption.KMS)
	flags.StringVar(&o.KMSEndpoint, "kms-endpoint", "", "The socket of the KMS v2 plugin for --provider kms, such as unix:///run/kms.sock.")
	flags.StringVar(&o.KMSKeyID, "kms-key-id", "", "The key ID to wait for, where a KMS v2 plugin has the key. By default, any new one.")
	flags.BoolVar(&o.DryRun, "dry-run", false, "Print the plan, and change nothing.")
	flags.BoolVarP(&o.yes, "yes", "y", false, "Do not ask before starting.")
	command.AddUseKMS(cmd, &o.UseKMS)
	migration := &cobra.Command{}
	o.specFlags.AddFlags(migration)
	migration.Flags().VisitAll(func(flag *pflag.Flag) {
		if onlyForController := []string{"suspend", "ttl-seconds-after-finished"}; !slices.Contains(onlyForController, flag.Name) {
			flags.AddFlag(flag)
		}
	})
	o.engine.AddFlags(flags)
	o.etcd.AddFlags(flags)
	return env.Bind(cmd, command.Steps{Complete: o.Complete, Run: o.Run})
}

// Complete reports every problem at once.
func (o *options) Complete(cmd *cobra.Command, _ []string) (err error) {
	if o.Path == "" || o.Path == "-" {
		err = errors.New("name the file to rewrite with --encryption-config FILE")
	}
	if (o.Provider == encryption.KMS) != (o.KMSEndpoint != "") {
		err = errors.Join(err, errors.New("--provider kms and --kms-endpoint go together"))
	} else if o.KMSEndpoint != "" && !strings.HasPrefix(o.KMSEndpoint, "unix:///") {
		err = errors.Join(err, errors.New("--kms-endpoint must be a socket, such as unix:///run/kms.sock"))
	}
	return errors.Join(err, command.NotEmpty(cmd, "deploy", "provider", "kms-key-id", "etcd-servers"),
		o.specFlags.ApplyTo(&o.Migrate.Template, cmd.Flags().Changed), o.etcd.Validate(), o.engine.Complete(o.env, o.etcd))
}

func (o *options) Run(cmd *cobra.Command, config *rest.Config) (printer.Result, error) {
	ctx := cmd.Context()
	if seconds := o.Migrate.Template.ActiveDeadlineSeconds; seconds != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, time.Duration(*seconds)*time.Second, errDeadline)
		defer cancel()
	}
	o.Migrate.Engine, o.Migrate.Progress = o.engine.Options, o.env.Progress
	o.DeployInput, o.DeployOutput, o.Note = o.env.In, o.env.ErrOut, o.env.Note
	o.Confirm = func(plan rotate.Plan) error { return o.confirm(ctx, plan) }
	o.Starting = func(plan rotate.Plan) {
		o.env.Note(fmt.Sprintf("Stage %d of %d: %s", plan.Done+1, len(plan.Stages), describe(plan, plan.Stages[plan.Done])))
	}
	result, err := rotate.Run(ctx, config, o.Options)
	out := NewOutput(result, o.DryRun, err == nil)
	if err != nil && errors.Is(context.Cause(ctx), errDeadline) && !errors.Is(err, errDeadline) {
		err = fmt.Errorf("%w: %w", errDeadline, err)
	}
	if errors.As(err, new(rotate.BlockedError)) || errors.Is(err, errDeadline) {
		err = command.Exit{Code: command.ExitFailed, Cause: err}
	}
	if len(result.Stages) == 0 {
		return nil, err
	}
	return out, err
}

// confirm asks only on a terminal. It gives up at a signal, which a read would not notice.
func (o *options) confirm(ctx context.Context, plan rotate.Plan) error {
	if in, isFile := o.env.In.(*os.File); o.yes || !isFile || !term.IsTerminal(int(in.Fd())) {
		return nil
	}
	toTerminal := o.env.Printer
	toTerminal.Out = o.env.ErrOut
	if err := toTerminal.Print("", stages(NewOutput(rotate.Result{Plan: plan}, true, true).Stages)); err != nil {
		return err
	}
	fmt.Fprint(o.env.ErrOut, "Go ahead? [y/N] ")
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(o.env.In).ReadString('\n') // No answer is a no.
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-ctx.Done():
	case word := <-answer:
		if word == "y" || word == "yes" {
			return nil
		}
	}
	return errors.New("not confirmed")
}
