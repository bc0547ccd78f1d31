package app

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	serveroptions "k8s.io/apiserver/pkg/server/options"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/component-base/config"
	configoptions "k8s.io/component-base/config/options"
	logsapi "k8s.io/component-base/logs/api/v1"
	controllermanager "k8s.io/controller-manager/app"

	"github.com/svm-controller/svm-controller/internal/controller/crdcondition"
	"github.com/svm-controller/svm-controller/internal/controller/dangling"
	"github.com/svm-controller/svm-controller/internal/controller/mirror"
	"github.com/svm-controller/svm-controller/internal/controller/staleness"
	"github.com/svm-controller/svm-controller/internal/controller/trigger"
	"github.com/svm-controller/svm-controller/internal/engine/backup"
	"github.com/svm-controller/svm-controller/internal/etcd/live"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

const migrationName = "migration-controller"

func defaultControllers() []string { return []string{migrationName, crdcondition.Name, staleness.Name} }

// optionalControllers are off unless --controllers names them.
func optionalControllers() []string {
	return []string{mirror.BuiltinName, mirror.LegacyName, trigger.Name, dangling.Name}
}

type options struct {
	kubeconfig, master string
	controllers        []string
	backupNamespace    string
	referencesBackoff  time.Duration
	mutation           svmv1.MutationPolicy
	engine             migrator.Options
	etcd               live.Config
	mirror             *mirror.Options
	trigger            *trigger.Options
	election           config.LeaderElectionConfiguration
	debugging          config.DebuggingConfiguration
	serving            *serveroptions.SecureServingOptions
	authn              *serveroptions.DelegatingAuthenticationOptions
	authz              *serveroptions.DelegatingAuthorizationOptions
	logs               *logsapi.LoggingConfiguration
}

func newOptions() *options {
	o := &options{
		controllers:       []string{"*"},
		backupNamespace:   backup.DefaultNamespace,
		referencesBackoff: time.Minute,
		engine:            migrator.DefaultOptions(),
		mirror:            mirror.NewOptions(),
		trigger:           trigger.NewOptions(),
		election: config.LeaderElectionConfiguration{
			LeaderElect:       true,
			LeaseDuration:     metav1.Duration{Duration: 15 * time.Second},
			RenewDeadline:     metav1.Duration{Duration: 10 * time.Second},
			RetryPeriod:       metav1.Duration{Duration: 2 * time.Second},
			ResourceLock:      resourcelock.LeasesResourceLock,
			ResourceName:      program,
			ResourceNamespace: "svm-system",
		},
		serving: serveroptions.NewSecureServingOptions(),
		authn:   serveroptions.NewDelegatingAuthenticationOptions(),
		authz:   serveroptions.NewDelegatingAuthorizationOptions(),
		logs:    logsapi.NewLoggingConfiguration(),
	}
	o.serving.BindPort = 10270
	o.serving.ServerCert.CertDirectory = "" // The self-signed certificate stays in memory.
	o.serving.ServerCert.PairName = program
	o.authn.RemoteKubeConfigFileOptional = true
	o.authz.RemoteKubeConfigFileOptional = true
	return o
}

func (o *options) flags() cliflag.NamedFlagSets {
	var sections cliflag.NamedFlagSets
	general := sections.FlagSet("general")
	general.StringVar(&o.kubeconfig, "kubeconfig", "", "Path to a kubeconfig file. Without it, the Pod's service account is used.")
	general.StringVar(&o.master, "master", "", "Address of the API server, which overrides the one in --kubeconfig.")
	general.StringSliceVar(&o.controllers, "controllers", o.controllers, fmt.Sprintf(
		"Controllers to run. '*' stands for those that are on by default, 'foo' turns foo on and '-foo' turns it off. "+
			"On by default: %s. Off by default: %s.",
		strings.Join(defaultControllers(), ", "), strings.Join(optionalControllers(), ", ")))
	general.BoolVar(&o.debugging.EnableProfiling, "profiling", false, "Serve /debug/pprof/ on --secure-port, to authorized users.")
	general.Bool("version", false, "Print the version and exit.")

	o.addEngineFlags(sections.FlagSet("migration"))
	o.addEtcdFlags(sections.FlagSet("etcd"))
	o.trigger.AddFlags(sections.FlagSet("automatic migration"))
	sections.FlagSet("references").DurationVar(&o.referencesBackoff, "references-backoff", o.referencesBackoff,
		"How long references-controller waits to scan again, when it could not mend or see something. Doubles up to 64 times that.")
	o.mirror.AddFlags(sections.FlagSet("other APIs"))
	configoptions.BindLeaderElectionFlags(&o.election, sections.FlagSet("leader election"))
	o.serving.AddFlags(sections.FlagSet("secure serving"))
	o.authn.AddFlags(sections.FlagSet("authentication"))
	o.authz.AddFlags(sections.FlagSet("authorization"))
	for _, name := range []string{"authentication", "authorization"} {
		flag := sections.FlagSet(name).Lookup(name + "-kubeconfig")
		flag.Usage = "Path to the kubeconfig file for delegated " + name + ". Defaults to --kubeconfig."
	}

	// component-base's other logging flags need feature gates, which this program does not have.
	var logging pflag.FlagSet
	logsapi.AddFlags(o.logs, &logging)
	for _, name := range []string{"logging-format", logsapi.LogFlushFreqFlagName, "v", "vmodule"} {
		sections.FlagSet("logging").AddFlag(logging.Lookup(name))
	}
	return sections
}

func (o *options) addEngineFlags(flags *pflag.FlagSet) {
	e := &o.engine
	flags.Float64Var(&e.QPS, "kube-api-qps", e.QPS,
		"Object requests a second, shared by all migrations. Lease and status writes do not count.")
	flags.IntVar(&e.Burst, "kube-api-burst", e.Burst, "Object requests that may go at once above --kube-api-qps.")
	flags.IntVar(&e.MaxConcurrent, "concurrent-migration-syncs", e.MaxConcurrent,
		"Migrations that list and write at once. Those that only wait do not count.")
	flags.IntVar(&e.MaxInFlight, "max-in-flight", e.MaxInFlight,
		"Ceiling for the requests in flight of all migrations. The actual number adapts below it.")
	flags.IntVar(&e.ListWindow, "list-window", e.ListWindow,
		"Objects that a migration lists before it writes them, which bounds its memory. 0 lists all first.")
	flags.StringVar((*string)(&e.MinAssurance), "default-min-assurance", string(migrator.Agreed),
		"The minAssurance of migrations that state none, such as those of the trigger and the other APIs: Assumed, Agreed or Verified.")
	flags.StringVar((*string)(&o.mutation), "default-mutation", string(svmv1.MutationAuto),
		"The mutation policy of the migrations that the trigger and the other APIs create: Auto, Allow or Refuse.")
	flags.StringVar(&o.backupNamespace, "backup-namespace", o.backupNamespace,
		"Namespace of the Secrets that hold the originals of objects that lose a value. It is created when the first is saved.")
	flags.DurationVar(&e.MonitorGracePeriod, "monitor-grace-period", e.MonitorGracePeriod,
		"How long a resource may be missing from discovery before its migration fails.")
	flags.DurationVar(&e.MonitorSyncTimeout, "monitor-sync-timeout", e.MonitorSyncTimeout,
		"How long listing a resource may make no progress before its migration fails.")
	flags.DurationVar(&e.RetryTimeout, "retry-timeout", e.RetryTimeout,
		"How long writes may make no progress on an API server that answers before the objects count as failed. "+
			"One that cannot be reached is waited for without limit.")
	flags.DurationVar(&e.SettlePeriod, "settle-period", e.SettlePeriod,
		"How old a CRD's spec must be before its objects are migrated. "+
			"Below the API server's 34 s limit on a write, a slow write can still store the old version.")
}

func (o *options) addEtcdFlags(flags *pflag.FlagSet) {
	o.etcd.AddFlags(flags)
	flags.Int64Var(&o.engine.EtcdQuotaBytes, "etcd-quota-bytes", o.engine.EtcdQuotaBytes,
		"etcd's --quota-backend-bytes. Writes pause for compaction rather than reach it. "+
			"If 0, it is read from etcd, or else taken to be 2 GiB, or 8 GiB for a larger database.")
}

func (o *options) enabled(controller string) bool {
	return controllermanager.IsControllerEnabled(controller, sets.NewString(optionalControllers()...), o.controllers)
}
