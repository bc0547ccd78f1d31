// Package app holds svm-controller's options, serving, leader election and wiring.
package app

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/server/healthz"
	"k8s.io/client-go/tools/leaderelection"
	cliflag "k8s.io/component-base/cli/flag"
	logsapi "k8s.io/component-base/logs/api/v1"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/cluster/poll"
	"github.com/svm-controller/svm-controller/internal/controller/metrics"
	"github.com/svm-controller/svm-controller/internal/etcd/live"
	"github.com/svm-controller/svm-controller/internal/migrate/svmclient"
	"github.com/svm-controller/svm-controller/internal/version"
)

const (
	program = "svm-controller"
	// A leader that is still alive this long after its Lease expired fails its liveness check.
	expiredLeaseTolerance = 20 * time.Second
	helpWidth             = 120
)

// Flags returns the program's flags by section.
func Flags() cliflag.NamedFlagSets { return newOptions().flags() }

// NewCommand returns the program. It shuts down cleanly when the command's context ends.
func NewCommand() *cobra.Command {
	o := newOptions()
	cmd := &cobra.Command{
		Use: program,
		Long: "svm-controller runs StorageVersionMigrations. Each writes every object of a resource again,\n" +
			"so that etcd holds it in the current storage version and under the current encryption key.",
		Version: version.String(),
		Args:    cobra.NoArgs,
		// The usage is some hundred lines long, and would bury the error.
		SilenceUsage: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := o.validate(); err != nil {
				return err
			}
			if err := logsapi.ValidateAndApply(o.logs, nil); err != nil {
				return err
			}
			return o.run(cmd.Context())
		},
	}
	sections := o.flags()
	for _, flags := range sections.FlagSets {
		cmd.Flags().AddFlagSet(flags)
	}
	cliflag.SetUsageAndHelpFunc(cmd, sections, helpWidth)
	return cmd
}

func (o *options) run(ctx context.Context) error {
	klog.FromContext(ctx).Info("Starting", "version", version.String())
	config, err := o.restConfig(klog.FromContext(ctx))
	if err != nil {
		return err
	}
	clients, err := newClients(config)
	if err != nil {
		return err
	}
	defer clients.close()
	leader := metrics.NewLeader(legacyregistry.Registerer())
	o.engine.Observer = metrics.NewObserver(legacyregistry.Registerer())
	// Migrations that are being stopped may still read etcd.
	untilReturn, disconnect := context.WithCancel(context.WithoutCancel(ctx))
	defer disconnect()
	o.engine.Etcd, err = live.Open(untilReturn, o.etcd)
	if err != nil {
		return err
	}
	manager, err := o.newManager(config, clients)
	if err != nil {
		return err
	}
	defer manager.close(ctx)

	var reachable atomic.Bool
	ready := healthz.NamedCheck("svm-api", func(*http.Request) error {
		if !reachable.Load() {
			return errors.New("migrations cannot be listed yet")
		}
		return nil
	})
	election := election{
		LeaderElectionConfiguration: o.election,
		restConfig:                  config,
		health:                      leaderelection.NewLeaderHealthzAdaptor(expiredLeaseTolerance),
	}
	stopServing, err := o.serve(ctx, election.health, ready)
	if err != nil {
		return err
	}
	defer stopServing()

	// A replica that cannot work must not take the Lease.
	if !waitForAPI(ctx, clients.status) {
		return nil
	}
	reachable.Store(true)
	return election.lead(ctx, func(term context.Context) error {
		leader.Set(1)
		defer leader.Set(0)
		return manager.run(term, ctx.Done())
	})
}

// waitForAPI returns true once migrations can be listed, and false if ctx ends first.
func waitForAPI(ctx context.Context, client *svmclient.Client) bool {
	backoff := wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Steps: 10, Cap: 10 * time.Second}
	err := poll.UntilPaced(ctx, clock.RealClock{}, func() (time.Duration, bool, error) {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		_, err := client.List(ctx, metav1.ListOptions{Limit: 1})
		if apierrors.IsNotFound(err) {
			klog.FromContext(ctx).Error(err, "Waiting for the svm.dev CRD; install it with kubectl apply -k deploy/crd")
		} else if err != nil {
			klog.FromContext(ctx).Error(err, "Waiting until migrations can be listed")
		}
		return backoff.Step(), err == nil, nil
	})
	return err == nil
}
