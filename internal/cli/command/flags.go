package command

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	apiresource "k8s.io/apimachinery/pkg/api/resource"

	"github.com/svm-controller/svm-controller/internal/etcd/live"
	"github.com/svm-controller/svm-controller/internal/migrate/selection"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

// choice is a flag that takes one of a few words, in any case.
type choice struct {
	value *string
	words []string
}

// AddChoice adds a flag that takes one of words, which its help lists.
func AddChoice(cmd *cobra.Command, value *string, name, usage string, words ...string) {
	addChoice(cmd, value, name, "", usage+": "+strings.Join(words, ", ")+".", words...)
}

func addChoice(cmd *cobra.Command, value *string, name, shorthand, usage string, words ...string) {
	cmd.Flags().VarP(choice{value: value, words: words}, name, shorthand, usage)
	// This fails only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp))
}

func (c choice) String() string { return *c.value }

func (c choice) Type() string { return "string" }

func (c choice) Set(typed string) error {
	if i := slices.IndexFunc(c.words, func(word string) bool { return strings.EqualFold(word, typed) }); i >= 0 {
		typed = c.words[i]
	} else if typed != "" {
		return fmt.Errorf("must be %s", strings.Join(c.words, " or "))
	}
	*c.value = typed
	return nil
}

// EtcdFlags are kube-apiserver's flags for etcd.
type EtcdFlags = live.Config

// KeyFlags say which key the API servers are expected to write.
type KeyFlags struct{ selection.Keys }

func (k *KeyFlags) AddFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	AddChoice(cmd, &k.Provider, "provider", "The provider of --key, where several have a key of that name",
		"aescbc", "aesgcm", "secretbox", "kms", "identity")
	flags.StringVar(&k.KeyName, "key", "", "The name of the new key or KMS provider, such as k2 or aescbc:k2, or identity for no encryption.")
	flags.StringVar(&k.KMSKeyID, "kms-key-id", "", "The new key ID, as the KMS v2 plugin reports it.")
	flags.StringVar(&k.Path, "encryption-config", "",
		"An EncryptionConfiguration file (- for standard input) that names the resources and their keys. "+
			"Its secrets stay in this process.")
}

// Load checks the flags and reads the file.
func (k *KeyFlags) Load(cmd *cobra.Command) (err error) {
	// An unset shell variable must not turn the check off.
	for flag, value := range map[string]string{"key": k.KeyName, "kms-key-id": k.KMSKeyID, "encryption-config": k.Path} {
		if value == "" && cmd.Flags().Changed(flag) {
			return fmt.Errorf("--%s is empty", flag)
		}
	}
	switch {
	case k.KeyName == "identity" && k.KMSKeyID != "":
		return errors.New("--key identity has no --kms-key-id")
	case k.Path == "":
		return nil
	case k.KeyName != "":
		return errors.New("--encryption-config names the key, so leave out --key")
	}
	k.File, err = ReadEncryptionConfig(cmd, k.Path)
	return err
}

// EngineFlags set the timing and the limits of migrations that run in this process.
type EngineFlags struct {
	migrator.Options
	quota apiresource.QuantityValue
}

func (f *EngineFlags) AddFlags(flags *pflag.FlagSet) {
	f.Options = migrator.DefaultOptions()
	flags.DurationVar(&f.SettlePeriod, "settle-period", f.SettlePeriod,
		"How old a CRD's spec must be before its objects are migrated. Under 35s, a slow write can be missed.")
	flags.DurationVar(&f.RetryTimeout, "retry-timeout", f.RetryTimeout,
		"How long writes may make no progress, as when a webhook is down, before their objects fail.")
	flags.DurationVar(&f.MonitorSyncTimeout, "monitor-sync-timeout", f.MonitorSyncTimeout, "How long listing may make no progress.")
	flags.IntVar(&f.MaxInFlight, "max-in-flight", f.MaxInFlight, "The most requests in flight at once.")
	flags.Var(&f.quota, "etcd-quota-bytes",
		"etcd's --quota-backend-bytes, such as 2Gi. Writes pause for compaction rather than reach it. "+
			"By default it is read from etcd, or else taken to be 2Gi, or 8Gi for a larger database.")
}

// Complete fills in the rest of the engine's options, and returns every problem with them.
func (f *EngineFlags) Complete(ctx context.Context, env Env, etcd EtcdFlags) (err error) {
	f.Clock = env.Clock
	f.EtcdQuotaBytes = f.quota.Value()
	f.Etcd, err = live.Open(ctx, etcd)
	if f.SettlePeriod < 0 || f.EtcdQuotaBytes < 0 {
		err = errors.Join(err, errors.New("--settle-period and --etcd-quota-bytes cannot be negative"))
	}
	if f.MaxInFlight < 1 || f.RetryTimeout <= 0 || f.MonitorSyncTimeout <= 0 {
		err = errors.Join(err, errors.New("--max-in-flight, --retry-timeout and --monitor-sync-timeout must be positive"))
	}
	return err
}

// SpecFlags are the fields of a spec that say how to write, which a retry may change too.
type SpecFlags struct {
	maxQPS, deadline, ttl                int32
	managedFields, mutation, subresource string
	minAssurance, pruning, pace          string
	suspend                              bool
}

func (f *SpecFlags) AddFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.Int32Var(&f.maxQPS, "max-qps", 0, "Limit requests a second: for the whole run here, and for each submitted migration.")
	AddChoice(cmd, &f.pace, "pace", "Whether to give up some rate to keep other clients' latency low", "Fast", "Gentle")
	AddChoice(cmd, &f.managedFields, "managed-fields", "Which managedFields entries move to the storage version",
		"Auto", "Relabel", "Keep")
	AddChoice(cmd, &f.mutation, "mutation", "Whether an object that admission would change fails, or is saved and written",
		"Auto", "Allow", "Refuse")
	AddChoice(cmd, &f.pruning, "pruning", "Whether an object that would lose a value fails, or is saved and written",
		"Auto", "Refuse", "Allow")
	AddChoice(cmd, &f.subresource, "subresource", "Write through a subresource, past webhooks that match only the main resource",
		"status")
	AddChoice(cmd, &f.minAssurance, "min-assurance",
		"Fail, and trim nothing, rather than succeed with less. The default, Agreed, is checked before the first write",
		"Assumed", "Agreed", "Verified")
	flags.Int32Var(&f.deadline, "active-deadline-seconds", 0, "Fail what has not finished in this time.")
	flags.Int32Var(&f.ttl, "ttl-seconds-after-finished", 0, "Delete a submitted migration this long after it has finished.")
	flags.BoolVar(&f.suspend, "suspend", false, "Submit the migration suspended.")
}

// ApplyTo sets the fields whose flags were given.
func (f *SpecFlags) ApplyTo(spec *svmv1.StorageVersionMigrationSpec, given func(flag string) bool) error {
	if f.maxQPS < 0 || f.deadline < 0 || f.ttl < 0 {
		return Exit{Code: ExitUsage, Cause: errors.New(
			"--max-qps, --active-deadline-seconds and --ttl-seconds-after-finished cannot be negative")}
	}
	for flag, value := range map[string]string{"min-assurance": f.minAssurance, "mutation": f.mutation, "pruning": f.pruning} {
		if given(flag) && value == "" { // An unset shell variable must not turn the check off.
			return Exit{Code: ExitUsage, Cause: fmt.Errorf("--%s is empty", flag)}
		}
	}
	for flag, set := range map[string]func(){
		"max-qps":                    func() { spec.MaxQPS = f.maxQPS },
		"pace":                       func() { spec.Pace = svmv1.Pace(f.pace) },
		"managed-fields":             func() { spec.ManagedFields = svmv1.ManagedFieldsPolicy(f.managedFields) },
		"mutation":                   func() { spec.Mutation = svmv1.MutationPolicy(f.mutation) },
		"pruning":                    func() { spec.Pruning = svmv1.PruningPolicy(f.pruning) },
		"subresource":                func() { spec.Subresource = f.subresource },
		"min-assurance":              func() { spec.MinAssurance = svmv1.Assurance(f.minAssurance) },
		"active-deadline-seconds":    func() { spec.ActiveDeadlineSeconds = new(int64(f.deadline)) },
		"ttl-seconds-after-finished": func() { spec.TTLSecondsAfterFinished = &f.ttl },
	} {
		if given(flag) {
			set()
		}
	}
	if given("active-deadline-seconds") && f.deadline == 0 {
		spec.ActiveDeadlineSeconds = nil
	}
	spec.Suspend = f.suspend
	return nil
}
