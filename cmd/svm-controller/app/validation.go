package app

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	configvalidation "k8s.io/component-base/config/validation"
	logsapi "k8s.io/component-base/logs/api/v1"
)

// validate lists every problem, one on each line.
func (o *options) validate() error {
	errs := slices.Concat(
		o.validateControllers(),
		o.validateEngine(),
		o.validateElection(),
		o.trigger.Validate(),
		o.mirror.Validate(),
		o.serving.Validate(),
		o.authn.Validate(),
		o.authz.Validate(),
	)
	errs = append(errs, o.etcd.Validate())
	for _, err := range logsapi.Validate(o.logs, nil, field.NewPath("logging")) {
		errs = append(errs, fmt.Errorf("--logging-format, -v or --vmodule: %w", err))
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("invalid flags:\n%w", err)
	}
	return nil
}

func (o *options) validateControllers() (errs []error) {
	known := slices.Concat(defaultControllers(), optionalControllers())
	for _, entry := range o.controllers {
		if entry != "*" && !slices.Contains(known, strings.TrimPrefix(entry, "-")) {
			errs = append(errs, fmt.Errorf("--controllers: %q is not one of %s", entry, strings.Join(known, ", ")))
		}
	}
	if errs == nil && !slices.ContainsFunc(known, o.enabled) {
		errs = append(errs, errors.New("--controllers leaves nothing to run"))
	}
	if o.referencesBackoff < time.Second {
		errs = append(errs, fmt.Errorf("--references-backoff must be at least 1s, not %s", o.referencesBackoff))
	}
	return errs
}

func (o *options) validateEngine() (errs []error) {
	require := func(ok bool, problem string) {
		if !ok {
			errs = append(errs, errors.New(problem))
		}
	}
	e := o.engine
	require(len(validation.IsDNS1123Label(o.backupNamespace)) == 0, "--backup-namespace must be the name of a namespace")
	require(slices.Contains([]string{"Assumed", "Agreed", "Verified"}, string(e.MinAssurance)),
		"--default-min-assurance must be Assumed, Agreed or Verified")
	require(slices.Contains([]string{"Auto", "Allow", "Refuse"}, string(o.mutation)), "--default-mutation must be Auto, Allow or Refuse")
	require(e.QPS > 0, "--kube-api-qps must be above 0")
	require(e.Burst > 0, "--kube-api-burst must be above 0")
	require(e.MaxConcurrent > 0, "--concurrent-migration-syncs must be above 0")
	require(e.MaxInFlight > 0, "--max-in-flight must be above 0")
	require(e.ListWindow >= 0, "--list-window must not be negative")
	require(e.MonitorGracePeriod >= 0, "--monitor-grace-period must not be negative")
	require(e.MonitorSyncTimeout > 0, "--monitor-sync-timeout must be above 0")
	require(e.RetryTimeout > 0, "--retry-timeout must be above 0")
	require(e.SettlePeriod >= 0, "--settle-period must not be negative")
	require(e.EtcdQuotaBytes >= 0, "--etcd-quota-bytes must not be negative")
	return errs
}

func (o *options) validateElection() (errs []error) {
	e := &o.election
	if !e.LeaderElect {
		return nil
	}
	for _, err := range configvalidation.ValidateLeaderElectionConfiguration(e, nil) {
		errs = append(errs, fmt.Errorf("--leader-elect-*: %w", err))
	}
	if e.ResourceLock != resourcelock.LeasesResourceLock {
		errs = append(errs, fmt.Errorf("--leader-elect-resource-lock must be %q", resourcelock.LeasesResourceLock))
	}
	if e.RenewDeadline.Seconds() <= leaderelection.JitterFactor*e.RetryPeriod.Seconds() {
		errs = append(errs, fmt.Errorf("--leader-elect-renew-deadline must be above %v times --leader-elect-retry-period",
			leaderelection.JitterFactor))
	}
	return errs
}
