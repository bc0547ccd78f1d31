// Package inspect is kubectl svm inspect.
package inspect

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cli/command"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/etcd/live"
	"github.com/svm-controller/svm-controller/internal/keys/rotate"
	"github.com/svm-controller/svm-controller/internal/keys/verify"
	"github.com/svm-controller/svm-controller/internal/migrate/selection"
)

type options struct {
	verify.InspectOptions
	env       command.Env
	etcd      command.EtcdFlags
	paths     []string
	resources []string
	warnings  []string
}

// New returns the command.
func New(env command.Env) *cobra.Command {
	o := &options{env: env}
	cmd := &cobra.Command{
		Use:   "inspect ([RESOURCE...] | (--etcd-servers URL | --snapshot FILE) [--encryption-config FILE]...)",
		Short: "Say what is stored under which key, and find a key that is missing",
		Long: `With only a kubeconfig, count the Secrets, or the named resources, under each key and in plain text.

With etcd or a snapshot, which needs no API server, count all that is stored, and name what cannot be read.
--encryption-config then decrypts and decodes every value. A missing key is looked for in the other files,
and in the archives and the unfinished rotation beside each. Nothing is written to the cluster.`,
		Example: `  kubectl svm inspect
  kubectl svm inspect secrets configmaps -o json
  kubectl svm inspect --snapshot backup.db --encryption-config encryption.yaml
  kubectl svm inspect --etcd-servers https://127.0.0.1:2379 \
    --etcd-cafile ca.crt --etcd-certfile client.crt --etcd-keyfile client.key \
    --encryption-config encryption.yaml --encryption-config old.yaml --write-merged merged.yaml`,
		ValidArgsFunction: env.CompleteResources(),
	}
	cmd.Flags().StringArrayVar(&o.paths, "encryption-config", nil,
		"An EncryptionConfiguration (- for standard input) to decrypt with. Give the servers' own first, and repeat the flag to add others.")
	cmd.Flags().StringVar(&o.MergedPath, "write-merged", "",
		"Write a new file, with mode 0600: the first EncryptionConfiguration, with the keys that it lacks added for reading.")
	command.AddSnapshot(cmd, &o.Snapshot.Path)
	command.AddUseKMS(cmd, &o.UseKMS)
	o.etcd.AddFlags(cmd.Flags())
	return env.Bind(cmd, command.Steps{Complete: o.Complete, RunOffline: o.Run})
}

func (o *options) throughAPI() bool { return o.Snapshot.Path == "" && len(o.etcd.Servers) == 0 }

func (o *options) Complete(cmd *cobra.Command, args []string) error {
	o.resources = args
	if err := o.validate(); err != nil {
		return err
	}
	o.Snapshot.Prefix = o.etcd.Prefix
	reader, err := live.Open(cmd.Context(), o.etcd)
	o.Etcd = reader
	for _, path := range o.paths {
		file, readErr := command.ReadKeyFile(cmd, path)
		err = errors.Join(err, readErr)
		o.Files = append(o.Files, file)
		if path != "-" {
			beside, warnings := rotate.KeptBeside(path)
			o.Beside = append(o.Beside, beside...)
			o.warnings = append(o.warnings, warnings...)
		}
	}
	return err
}

func (o *options) validate() error {
	_, mergedErr := os.Lstat(o.MergedPath)
	switch {
	case o.Snapshot.Path != "" && len(o.etcd.Servers) > 0:
		return errors.New("say what to read in one way: --etcd-servers or --snapshot")
	case o.throughAPI() && len(o.paths) > 0:
		return errors.New("--encryption-config needs --etcd-servers or --snapshot, for the values to decrypt")
	case !o.throughAPI() && len(o.resources) > 0:
		return fmt.Errorf("all of etcd or a snapshot is read, so leave out %q", o.resources[0])
	case slices.Contains(o.paths, ""):
		return errors.New("--encryption-config is empty")
	case o.UseKMS && len(o.paths) == 0:
		return errors.New("--use-kms needs --encryption-config")
	case o.MergedPath != "" && len(o.paths) == 0:
		return errors.New("--write-merged needs --encryption-config")
	case o.MergedPath != "" && mergedErr == nil:
		return fmt.Errorf("--write-merged: %s exists, and may have a key that no other file has. Give a new path", o.MergedPath)
	}
	return nil
}

func (o *options) Run(cmd *cobra.Command, connect command.Connect) (printer.Result, error) {
	if o.throughAPI() {
		return o.count(cmd, connect)
	}
	o.Connect = connect
	o.Clock = o.env.Clock
	result, err := verify.Inspect(cmd.Context(), o.InspectOptions)
	if err != nil {
		return nil, err
	}
	result.Warnings = append(o.warnings, result.Warnings...)
	out := NewOutput(result)
	out.Merged = o.MergedPath
	out.ofSnapshot = o.Snapshot.Path != ""
	o.addCommands(cmd, &out, result)
	return out, command.ExitForSafety(result.Verdict)
}

func (o *options) count(cmd *cobra.Command, connect command.Connect) (printer.Result, error) {
	clients, err := connect()
	if err != nil {
		return nil, err
	}
	resolver, err := selection.NewResolver(clients, o.env.Warn)
	if err != nil {
		return nil, err
	}
	if len(o.resources) == 0 {
		o.resources = []string{"secrets"}
	}
	resources, err := resolver.Stored(cmd.Context(), o.resources)
	if err != nil {
		return nil, err
	}
	census, err := verify.Census(cmd.Context(), clients, resources)
	if err != nil {
		return nil, err
	}
	out := NewCensusOutput(census)
	out.Audit = o.env.Audit(cmd, clients, func() assurance.Coverage { return census.Coverage })
	return out, command.ExitForSafety(census.Verdict)
}
