// Package verify is kubectl svm verify.
package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cli/command"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/cluster/provenance"
	"github.com/svm-controller/svm-controller/internal/etcd"
	"github.com/svm-controller/svm-controller/internal/etcd/live"
	keycheck "github.com/svm-controller/svm-controller/internal/keys/check"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/keys/verify"
	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/internal/migrate/selection"
)

var errNoSubject = errors.New("say what to verify: RESOURCE... or --encryption-config")

type options struct {
	env    command.Env
	names  []string
	keys   command.KeyFlags
	etcd   command.EtcdFlags
	useKMS bool
	// reader is nil without --etcd-servers.
	reader etcd.Reader
}

// New returns the command.
func New(env command.Env) *cobra.Command {
	o := &options{env: env}
	cmd := &cobra.Command{
		Use:   "verify [RESOURCE...]",
		Short: "Say whether the old key or version is safe to drop, without writing anything",
		Long: `Count the objects under each key, and say which keys can go and which must stay.
With --etcd-servers, count storage versions too. Nothing is written.
On a control-plane machine, it can find the API servers' EncryptionConfiguration by itself.`,
		Example: `  kubectl svm verify secrets --key k2
  kubectl svm verify --encryption-config encryption.yaml
  kubectl svm verify widgets.example.com --etcd-servers https://127.0.0.1:2379 \
    --etcd-cafile ca.crt --etcd-certfile client.crt --etcd-keyfile client.key`,
		ValidArgsFunction: env.CompleteResources(),
	}
	o.keys.AddFlags(cmd)
	o.etcd.AddFlags(cmd.Flags())
	command.AddUseKMS(cmd, &o.useKMS)
	return env.Bind(cmd, command.Steps{Complete: o.Complete, Run: o.Run, ManyClusters: true})
}

func (o *options) Complete(cmd *cobra.Command, args []string) error {
	o.names = args
	if err := errors.Join(o.keys.Load(cmd), o.keys.SplitKeyName()); err != nil {
		return err
	}
	if err := o.Validate(); err != nil {
		return err
	}
	var err error
	o.reader, err = live.Open(cmd.Context(), o.etcd)
	return err
}

func (o *options) Validate() error {
	switch {
	case len(o.names) == 0 && o.keys.File == nil && o.keys.Given():
		return errNoSubject
	case o.keys.Provider != "" && o.keys.KeyName == "":
		return errors.New("--provider needs --key")
	case o.useKMS && (o.keys.File == nil || len(o.etcd.Servers) == 0):
		return errors.New("--use-kms needs --encryption-config, and --etcd-servers for the values to decrypt")
	case len(o.names) > 0 && !o.keys.Given() && len(o.etcd.Servers) == 0:
		return errors.New("name the new key with --key, --kms-key-id or --encryption-config, " +
			"or give --etcd-servers to verify storage versions")
	}
	return nil
}

func (o *options) Run(cmd *cobra.Command, clients *cluster.Clients) (printer.Result, error) {
	file, err := o.file(cmd.Context(), clients)
	if err != nil {
		return nil, err
	}
	resolver, err := selection.NewResolver(clients, o.env.Warn)
	if err != nil {
		return nil, err
	}
	resources, err := resolver.Stored(cmd.Context(), o.names)
	if err != nil {
		return nil, err
	}
	report, err := verify.Run(cmd.Context(), clients, verify.Options{
		Resources:      resources,
		Expect:         o.keys.Expectation(),
		File:           file,
		Etcd:           o.reader,
		WriteKeyProofs: migrate.LoadWriteKeyProofs(cmd.Context(), clients),
		Starting: func(r catalog.Resource) {
			if len(resources) > 0 || o.env.IsVerbose() { // A wildcard covers dozens.
				o.env.Note("Counting " + r.String())
			}
		},
	})
	if err != nil {
		return nil, err
	}
	out := NewOutput(report, len(o.names) == 0)
	if args := o.migrateArguments(); args != nil && slices.ContainsFunc(out.Resources, func(r verifiedResource) bool { return r.Stale > 0 }) {
		out.NextCommand = command.CommandLine(cmd)(args...)
	}
	out.Audit = o.env.Audit(cmd, clients, func() assurance.Coverage { return report.Coverage })
	return out, command.ExitForSafety(report.Verdict)
}

// migrateArguments has the same resources and keys. It is nil if they came from standard input, or were not named.
func (o *options) migrateArguments() []string {
	if o.keys.Path == "-" || o.keys.Path == "" && len(o.names) == 0 {
		return nil
	}
	args := append([]string{"migrate"}, o.names...)
	add := func(flag, value string) {
		if value != "" {
			args = append(args, flag+"="+value)
		}
	}
	add("--encryption-config", o.keys.Path)
	add("--key", o.keys.KeyName)
	add("--provider", o.keys.Provider)
	add("--kms-key-id", o.keys.KMSKeyID)
	return args
}

// file returns the one that was given, with its KMS plugins if they may be called.
// If nothing was named at all, it looks for the servers' own. Otherwise it may return nil.
func (o *options) file(ctx context.Context, clients *cluster.Clients) (*keyconfig.Config, error) {
	given := o.keys.File
	if err := selection.CheckFields(ctx, clients, given); err != nil {
		return nil, err
	}
	if o.useKMS {
		connected, plugins := given.WithKMS(ctx)
		return connected, plugins.Err()
	}
	if given != nil || len(o.names) > 0 {
		return given, nil
	}
	loaded, err := keycheck.LoadedFile(provenance.ReadServers(ctx, clients))
	if err != nil {
		return nil, command.Exit{Code: command.ExitUsage, Cause: fmt.Errorf("%w. %w", errNoSubject, err)}
	}
	return loaded, nil
}
