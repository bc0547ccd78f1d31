package trigger

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/poll"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

const (
	// checksAtOnce share their scrapes of the API servers.
	checksAtOnce = 8
	// disagreementPeriod is the longest wait before the API servers are asked again whether they write one key.
	disagreementPeriod = 30 * time.Second
)

// KeyUsageFunc is Migrator.KeyUsage.
type KeyUsageFunc func(context.Context, schema.GroupResource) (migrator.KeyUsage, error)

// keyChecks finds out, beside the passes, which resources a change of the EncryptionConfiguration has left stale.
// Only the pass calls its methods.
type keyChecks struct {
	keyUsage    KeyUsageFunc
	clock       clock.Clock
	retryPeriod time.Duration
	finished    chan struct{}

	checks  map[string]*keyCheck
	running sync.WaitGroup
}

type keyCheck struct {
	cancel context.CancelFunc
	done   chan struct{}
	usage  migrator.KeyUsage
}

func newKeyChecks(keyUsage KeyUsageFunc, clock clock.Clock, retryPeriod time.Duration) *keyChecks {
	return &keyChecks{
		keyUsage:    keyUsage,
		clock:       clock,
		retryPeriod: retryPeriod,
		finished:    make(chan struct{}, 1),
		checks:      map[string]*keyCheck{},
	}
}

func (k *keyChecks) results() map[string]migrator.KeyUsage {
	results := map[string]migrator.KeyUsage{}
	for resource, check := range k.checks {
		select {
		case <-check.done:
			results[resource] = check.usage
		default:
		}
	}
	return results
}

// forget stops every check, and drops the results.
func (k *keyChecks) forget() {
	for _, check := range k.checks {
		check.cancel()
	}
	k.running.Wait()
	clear(k.checks)
}

// keepOnly drops the checks of other resources, and starts those of these, a few at a time.
func (k *keyChecks) keepOnly(ctx context.Context, resources []string) {
	for resource, check := range k.checks {
		if !slices.Contains(resources, resource) {
			check.cancel()
			delete(k.checks, resource)
		}
	}
	unfinished := len(k.checks) - len(k.results())
	for _, resource := range resources {
		if k.checks[resource] == nil && unfinished < checksAtOnce {
			ctx, cancel := context.WithCancel(ctx)
			check := &keyCheck{cancel: cancel, done: make(chan struct{})}
			k.checks[resource] = check
			unfinished++
			k.running.Go(func() { k.run(ctx, resource, check) })
		}
	}
}

// run leaves a zero result if the check fails. The resource is then migrated, which shows the cause.
func (k *keyChecks) run(ctx context.Context, resource string, check *keyCheck) {
	var usage migrator.KeyUsage
	err := poll.Until(ctx, k.clock, k.retryPeriod, func() (done bool, err error) {
		usage, err = k.keyUsage(ctx, schema.ParseGroupResource(resource))
		if errors.Is(err, migrator.ErrServersDisagree) {
			return false, nil
		}
		return true, err
	})
	if ctx.Err() != nil {
		return
	}
	check.usage = usage
	if err != nil {
		klog.FromContext(ctx).Info("Could not tell which keys a resource is under", "resource", resource, "cause", apierror.Message(err))
	}
	close(check.done)
	select {
	case k.finished <- struct{}{}:
	default:
	}
}
