// Package migrate is kubectl svm migrate.
package migrate

import (
	"errors"
	"fmt"
	"regexp"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/svm-controller/svm-controller/internal/cli/cmdline"
	"github.com/svm-controller/svm-controller/internal/cli/command"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/internal/migrate/selection"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

type options struct {
	env             command.Env
	selection       selection.Options
	spec            svmv1.StorageVersionMigrationSpec // for every resource
	specFlags       command.SpecFlags
	keys            command.KeyFlags
	submit          bool
	submitFlags     command.SubmitFlags
	localFlags      *pflag.FlagSet // those below, which mean nothing to the controller
	engine          command.EngineFlags
	etcd            command.EtcdFlags
	resume          string
	backupDir       string
	backupNamespace string
}

// New returns the command.
func New(env command.Env) *cobra.Command {
	o := &options{env: env, localFlags: pflag.NewFlagSet("local", pflag.ContinueOnError)}
	cmd := &cobra.Command{
		Use:   "migrate (RESOURCE... | --group GROUP | --stale | --all | --encryption-config FILE)",
		Short: "Write every object again, in the current storage version and under the current key",
		Long: `The migration runs in this process, so nothing needs to be installed. With
--submit it is handed to svm-controller instead, which has its own flags for etcd,
timeouts and copies. One resource's failure does not stop the others.`,
		Example: `  kubectl svm migrate widgets.example.com --dry-run
  kubectl svm migrate --stale
  kubectl svm migrate secrets --key k2
  kubectl svm migrate --group gateway.networking.k8s.io --submit --wait`,
		ValidArgsFunction: env.CompleteResources(),
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&o.selection.Groups, "group", nil,
		"Migrate every resource of these API groups, where core is the one without a name. With --stale, only the stale ones.")
	flags.BoolVar(&o.selection.Stale, "stale", false, "Migrate the CRDs that kubectl svm status says need it.")
	flags.BoolVar(&o.selection.All, "all", false, "Migrate everything that is stored.")
	flags.BoolVar(&o.selection.IgnoreNotFound, "ignore-not-found", false, "Leave out resources and groups that the cluster does not have.")
	flags.StringVar(&o.keys.ConfigHash, "config-hash", "",
		"The SHA-256 of the EncryptionConfiguration file that the API servers should have loaded.")
	flags.BoolVar(&o.keys.AllowConfigMismatch, "allow-config-mismatch", false,
		"Go on although the API servers have loaded different EncryptionConfiguration files.")
	flags.BoolVar(&o.submit, "submit", false, "Hand the work to svm-controller instead of doing it here.")
	flags.BoolVar(&o.spec.DryRun, "dry-run", false, "Write nothing, and report what a migration would do.")
	flags.StringSliceVarP(&o.spec.Namespaces, "namespace", "n", nil,
		"Migrate only these namespaces, which leaves a CRD's storedVersions as it is. By default, all.")
	flags.StringVar(&o.spec.StorageVersion, "storage-version", "",
		"Wait until each CRD stores this version, as when its release has yet to be applied.")
	flags.StringVar(&o.spec.RetryOf, "retry-of", "", "A failed submitted migration whose finished work is not done again.")
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		if name == "namespaces" { // as the spec spells it
			return "namespace"
		}
		return pflag.NormalizedName(name)
	})
	o.keys.AddFlags(cmd)
	o.submitFlags.AddFlags(flags)
	o.specFlags.AddFlags(cmd)
	o.localFlags.StringVar(&o.resume, "resume", "", "Carry on from the file that an interrupted run has named.")
	o.localFlags.StringVar(&o.backupDir, "backup-dir", "",
		"Where to save objects that lose a value. "+
			"By default, a new folder under ~/.local/state/kubectl-svm/backups, which takes no encrypted object.")
	o.localFlags.StringVar(&o.backupNamespace, "backup-namespace", "",
		"Save objects that lose a value in Secrets in this namespace, and not in files.")
	o.engine.AddFlags(o.localFlags)
	o.etcd.AddFlags(o.localFlags)
	flags.AddFlagSet(o.localFlags)
	return env.Bind(cmd, command.Steps{Complete: o.Complete, Run: o.Run})
}

// Complete reports every problem at once.
func (o *options) Complete(cmd *cobra.Command, args []string) error {
	o.selection.Names = args
	o.selection.NamespacedOnly = len(o.spec.Namespaces) > 0
	o.selection.Warn = o.env.Warn
	err := errors.Join(
		o.validateScope(),
		o.specFlags.ApplyTo(&o.spec, cmd.Flags().Changed),
		o.validateStorageVersion(cmd),
		o.validateKeys(cmd),
		o.keys.Load(cmd),
		o.keys.SplitKeyName(),
		o.validateGivenFlags(cmd),
		o.engine.Complete(cmd.Context(), o.env, o.etcd),
	)
	o.selection.Keys = o.keys.Keys
	return err
}

func (o *options) validateScope() (err error) {
	byName := len(o.selection.Names) > 0
	byGroup := len(o.selection.Groups) > 0 || o.selection.Stale
	ways := 0
	for _, used := range []bool{byName, byGroup, o.selection.All} {
		if used {
			ways++
		}
	}
	byFileAlone := ways == 0 && o.keys.Path != ""
	if ways != 1 && !byFileAlone {
		err = errors.New("say what to migrate in one way: RESOURCE..., --group, --stale, --all or --encryption-config")
	}
	for _, namespace := range o.spec.Namespaces {
		if len(validation.IsDNS1123Label(namespace)) > 0 {
			err = errors.Join(err, fmt.Errorf("%q is not the name of a namespace", namespace))
		}
	}
	return err
}

func (o *options) validateStorageVersion(cmd *cobra.Command) error {
	switch {
	case !cmd.Flags().Changed("storage-version"):
		return nil
	case len(validation.IsDNS1035Label(o.spec.StorageVersion)) > 0: // An unset shell variable must not turn the wait off.
		return fmt.Errorf("--storage-version must be a version such as v2, not %q", o.spec.StorageVersion)
	case o.selection.All || o.selection.Stale || len(o.selection.Names)+len(o.selection.Groups) == 0:
		return errors.New("--storage-version needs the CRDs to be named, as RESOURCE... or with --group")
	}
	return nil
}

var sha256Text = regexp.MustCompile(`^(sha256:)?[0-9a-fA-F]{64}$`)

func (o *options) validateKeys(cmd *cobra.Command) error {
	switch {
	case o.keys.Path != "" && o.keys.Provider+o.keys.ConfigHash != "":
		return errors.New("--encryption-config gives the provider and the hash, so leave out --provider and --config-hash")
	case cmd.Flags().Changed("config-hash") && !sha256Text.MatchString(o.keys.ConfigHash):
		return errors.New("--config-hash must be 64 hexadecimal digits")
	}
	return nil
}

func (o *options) validateGivenFlags(cmd *cobra.Command) (err error) {
	for _, name := range []string{"name", "suspend", "retry-of", "ttl-seconds-after-finished"} {
		if cmd.Flags().Changed(name) && !o.submit {
			err = errors.Join(err, fmt.Errorf("--%s needs --submit", name))
		}
	}
	o.localFlags.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed && o.submit {
			err = errors.Join(err, fmt.Errorf("--%s has no effect on the controller: leave out it or --submit", flag.Name))
		}
	})
	if cmd.Flags().Changed("backup-namespace") && (o.backupDir != "" || len(validation.IsDNS1123Label(o.backupNamespace)) > 0) {
		err = errors.Join(err, errors.New("--backup-namespace must be the name of a namespace, and cannot go with --backup-dir"))
	}
	return err
}

func (o *options) Run(cmd *cobra.Command, clients *cluster.Clients) (printer.Result, error) {
	ctx := cmd.Context()
	o.selection.CommandLine = command.CommandLine(cmd)
	selected, err := selection.Run(ctx, clients, o.selection)
	if err != nil {
		return nil, err
	}
	planned := migrate.Plan(selected.Resources, o.keys.Keys, o.spec)
	out := printer.NewMigrations(selected)
	if o.submit {
		return o.env.Submit(cmd, clients, planned, o.submitFlags, out)
	}
	result, err := migrate.Run(ctx, clients, migrate.Options{
		Migrations:      planned,
		Template:        o.spec,
		Engine:          o.engine.Options,
		ResumeFile:      o.resume,
		BackupDir:       o.backupDir,
		BackupNamespace: o.backupNamespace,
		Progress:        o.env.Progress,
	})
	if err := migrate.SaveWriteKeyProofs(result.Migrations); err != nil {
		o.env.Warn("verify may not know the write key, since it could not be noted: " + err.Error())
	}
	var next string
	switch {
	case err != nil:
		return nil, err
	case result.SaveError != nil:
		o.env.Warn("the progress could not be saved, so another run will visit these objects again: " + result.SaveError.Error())
	case result.ResumeFile != "":
		// The command to carry on is this one, as if --resume had been given.
		o.resume = result.ResumeFile
		cmd.Flag("resume").Changed = true
		next = command.CommandLine(cmd)(cmdline.Repeat(cmd)...)
	}
	code := command.MigrationsExitCode(result.Migrations, ctx.Err() != nil)
	return out.With(result.Migrations, next), command.Exit{Code: code}
}
