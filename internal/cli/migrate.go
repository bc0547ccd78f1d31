package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/svm-controller/svm-controller/internal/census"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

type migrateOptions struct {
	selection
	submitOptions
	submit     bool
	spec       svmv1.StorageVersionMigrationSpec // for every resource
	specFlags  specFlags
	etcd       census.EtcdConfig
	engine     migrator.Options
	etcdQuota  resource.QuantityValue
	resume     string
	localFlags *pflag.FlagSet // those that mean nothing to the controller
}

func newMigrateCommand(a *app) *cobra.Command {
	o := &migrateOptions{engine: migrator.DefaultOptions(), localFlags: pflag.NewFlagSet("local", pflag.ContinueOnError)}
	cmd := &cobra.Command{
		Use:   "migrate (RESOURCE... | --group GROUP | --stale | --all | --encryption-config FILE)",
		Short: "Write every object again, in the current storage version and under the current key",
		Long: `Write every object again, in the current storage version and under the current key.

The migration runs in this process, so nothing needs to be installed. With
--submit it is handed to svm-controller instead.`,
		Example: `  kubectl svm migrate widgets.example.com --dry-run
  kubectl svm migrate --stale
  kubectl svm migrate secrets --key k2
  kubectl svm migrate --group gateway.networking.k8s.io --submit --wait`,
		ValidArgsFunction: a.completeResources,
		RunE: func(cmd *cobra.Command, args []string) error {
			o.names = args
			if err := o.complete(cmd); err != nil {
				return usageError(err)
			}
			result, err := a.selectMigrations(cmd.Context(), o.selection, o.spec)
			if err != nil {
				return err
			}
			if o.submit {
				return a.submit(cmd, result, o.submitOptions)
			}
			return a.migrateHere(cmd, o, result)
		},
	}
	o.addFlags(cmd)
	return cmd
}

func (o *migrateOptions) addFlags(cmd *cobra.Command) {
	o.selection.addFlags(cmd.Flags())
	o.submitOptions.addFlags(cmd)
	o.specFlags.addFlags(cmd)
	o.encryption.addFlags(cmd)

	flags := cmd.Flags()
	flags.BoolVar(&o.submit, "submit", false, "Hand the work to svm-controller instead of doing it here.")
	flags.BoolVar(&o.spec.DryRun, "dry-run", false, "Write nothing, and report what a migration would do.")
	flags.StringSliceVarP(&o.spec.Namespaces, "namespace", "n", nil, "Migrate only these namespaces, which leaves a CRD's storedVersions as it is. By default, all.")
	flags.StringVar(&o.spec.RetryOf, "retry-of", "", "A failed submitted migration whose finished work is not done again.")
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		if name == "namespaces" { // as the spec spells it
			return "namespace"
		}
		return pflag.NormalizedName(name)
	})

	local := o.localFlags
	local.StringVar(&o.resume, "resume", "", "Carry on from the file that an interrupted run has named.")
	local.DurationVar(&o.engine.SettlePeriod, "settle-period", o.engine.SettlePeriod, "How old a CRD's spec must be before its objects are migrated. Under 35s, a slow write can be missed.")
	local.DurationVar(&o.engine.RetryTimeout, "retry-timeout", o.engine.RetryTimeout, "How long writes may make no headway, as when a webhook is down, before their objects fail.")
	local.DurationVar(&o.engine.MonitorSyncTimeout, "monitor-sync-timeout", o.engine.MonitorSyncTimeout, "How long listing may make no headway.")
	local.IntVar(&o.engine.MaxInFlight, "max-in-flight", o.engine.MaxInFlight, "The most requests in flight at once.")
	local.Var(&o.etcdQuota, "etcd-quota-bytes", "etcd's --quota-backend-bytes, such as 2Gi. Writes pause for compaction rather than reach it.")
	o.etcd.AddFlags(local)
	flags.AddFlagSet(local)
}

// complete checks the flags, reporting every problem at once, and fills in the spec and the engine's options.
func (o *migrateOptions) complete(cmd *cobra.Command) error {
	given := cmd.Flags().Changed
	problems := []error{
		o.validate(), validateNamespaces(o.spec.Namespaces), o.specFlags.applyTo(&o.spec, given),
		o.encryption.validate(given), o.encryption.keys.load(cmd.InOrStdin()), o.etcd.Validate(),
	}
	for _, name := range []string{"name", "suspend", "retry-of", "ttl-seconds-after-finished"} {
		if given(name) && !o.submit {
			problems = append(problems, fmt.Errorf("--%s needs --submit", name))
		}
	}
	o.localFlags.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed && o.submit {
			problems = append(problems, fmt.Errorf("--%s has no effect on the controller: leave out it or --submit", flag.Name))
		}
	})
	// An unset shell variable must not turn into a run of another scope.
	for _, name := range []string{"namespace", "group", "etcd-servers"} {
		if given(name) && slices.Contains([]string{"", "[]"}, cmd.Flag(name).Value.String()) {
			problems = append(problems, fmt.Errorf("--%s is empty", name))
		}
	}
	o.engine.EtcdQuotaBytes, o.engine.Etcd = o.etcdQuota.Value(), migrator.EtcdConfig(o.etcd)
	if o.engine.SettlePeriod < 0 || o.engine.EtcdQuotaBytes < 0 {
		problems = append(problems, errors.New("--settle-period and --etcd-quota-bytes cannot be negative"))
	}
	if o.engine.MaxInFlight < 1 || o.engine.RetryTimeout <= 0 || o.engine.MonitorSyncTimeout <= 0 {
		problems = append(problems, errors.New("--max-in-flight, --retry-timeout and --monitor-sync-timeout must be positive"))
	}
	if qps := int(o.spec.MaxQPS); qps > 0 {
		o.engine.QPS, o.engine.Burst = float64(qps), qps/10+1
	}
	return errors.Join(problems...)
}
