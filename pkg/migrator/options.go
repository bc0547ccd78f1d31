package migrator

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/etcd"
)

// Options configure a Migrator. Start from DefaultOptions.
type Options struct {
	// QPS and Burst limit the object requests of all migrations together.
	QPS   float64
	Burst int
	// MaxInFlight is the ceiling for the number of requests in flight, which adapts below it.
	MaxInFlight int
	// MaxConcurrent is how many migrations list and write at once. Those that only wait do not count.
	MaxConcurrent int
	// ListWindow is how many objects a migration lists before it writes them, and so bounds its memory. 0 lists all first.
	ListWindow int
	// MonitorGracePeriod is how long a resource may be missing from discovery.
	MonitorGracePeriod time.Duration
	// MonitorSyncTimeout is how long listing may make no progress.
	MonitorSyncTimeout time.Duration
	// RetryTimeout is how long writes may make no progress on a server that
	// answers, as when a webhook is down, before the objects count as failed.
	// A server that cannot be reached is waited for without limit.
	RetryTimeout time.Duration
	// SettlePeriod is how old a CRD's spec must be before its objects are
	// migrated. It must outlast the API server's 34 s limit on a write.
	SettlePeriod time.Duration
	// MinAssurance is for requests that state none. It defaults to Agreed.
	MinAssurance Assurance
	// EtcdQuotaBytes is etcd's quota, near which writes pause for compaction. If it is 0, the quota is read
	// from Etcd, or else taken to be etcd's default of 2 GiB, or 8 GiB for a database that is larger.
	EtcdQuotaBytes int64
	// Etcd, if not nil, is read to skip current objects and to prove the result.
	Etcd Etcd
	// Observer receives measurements.
	Observer Observer
	// Clock defaults to the real one.
	Clock clock.Clock
}

// Etcd is read-only access to the cluster's etcd. The program provides it, so that the engine links no etcd client.
type Etcd = etcd.Reader

// EtcdValue is one stored value, as an Etcd yields it.
type EtcdValue = etcd.Value

// Observer has optional hooks for metrics. They are called concurrently.
type Observer struct {
	// Object is called once for each object that reaches an outcome, but not in a dry run.
	Object func(schema.GroupResource, Outcome)
	// Finding is called with the reason of each finding about such an object, such as FindingPruned.
	Finding func(resource schema.GroupResource, reason string)
	// Write is called with the latency of each write.
	Write func(time.Duration)
	// Throttled is called with time that a migration spent held back by a rate limit or by a 429.
	Throttled func(time.Duration)
}

// DefaultOptions returns the options that the controller and the plugin start from.
func DefaultOptions() Options {
	return Options{
		QPS:                10000,
		Burst:              1000,
		MaxInFlight:        256,
		MaxConcurrent:      5,
		ListWindow:         20000,
		MonitorGracePeriod: time.Minute,
		MonitorSyncTimeout: 5 * time.Minute,
		RetryTimeout:       5 * time.Minute,
		SettlePeriod:       35 * time.Second,
	}
}

func (o Options) withHooks() Options {
	o.Clock = cmp.Or[clock.Clock](o.Clock, clock.RealClock{})
	if o.Observer.Object == nil {
		o.Observer.Object = func(schema.GroupResource, Outcome) {}
	}
	if o.Observer.Finding == nil {
		o.Observer.Finding = func(schema.GroupResource, string) {}
	}
	if o.Observer.Write == nil {
		o.Observer.Write = func(time.Duration) {}
	}
	if o.Observer.Throttled == nil {
		o.Observer.Throttled = func(time.Duration) {}
	}
	return o
}

func (o Options) validate() error {
	var problems []error
	if !(o.QPS > 0) || o.Burst < 1 || o.MaxInFlight < 1 || o.MaxConcurrent < 1 {
		problems = append(problems, errors.New("QPS, Burst, MaxInFlight and MaxConcurrent must be positive"))
	}
	shortest := min(o.MonitorGracePeriod, o.MonitorSyncTimeout, o.RetryTimeout, o.SettlePeriod)
	if shortest < 0 || o.EtcdQuotaBytes < 0 || o.ListWindow < 0 {
		problems = append(problems, errors.New("no period, timeout, quota or window may be negative"))
	}
	if !slices.Contains([]Assurance{"", Assumed, Agreed, Verified}, o.MinAssurance) {
		problems = append(problems, errors.New("MinAssurance must be Assumed, Agreed or Verified"))
	}
	return errors.Join(problems...)
}
