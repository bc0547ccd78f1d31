package metrics

import (
	"cmp"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
	"github.com/svm-controller/svm-controller/internal/migrate/svmclient"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

// Migrations is a collector of the state of all migrations. It is fed as an informer's event handler.
type Migrations struct {
	clock                                            clock.PassiveClock
	phases, remaining, failed, waiting, lastProgress *prometheus.Desc

	mu     sync.Mutex
	byName map[string]tracked
}

type tracked struct {
	*svmv1.StorageVersionMigration
	progressed time.Time
}

// NewMigrations returns a collector that knows no migrations yet.
func NewMigrations(clock clock.PassiveClock) *Migrations {
	byResource := func(name, help string, more ...string) *prometheus.Desc {
		return prometheus.NewDesc(name, help, append([]string{"group", "resource"}, more...), nil)
	}
	return &Migrations{
		clock:     clock,
		byName:    map[string]tracked{},
		phases:    prometheus.NewDesc("svm_migrations", "Migrations by phase.", []string{"phase"}, nil),
		remaining: byResource("svm_objects_remaining", "Objects that unfinished migrations have found and not yet handled."),
		failed: byResource("svm_migration_failed",
			"1 if the newest finished migration failed, dry runs aside. It stays 1 until a retry succeeds."),
		waiting: byResource("svm_migration_waiting", "1 while a migration waits for this reason.", "reason"),
		lastProgress: byResource("svm_migration_last_progress_timestamp_seconds",
			"When the active migration started or last changed its counts. "+
				"Absent while all are queued, suspended or finished. A new leader starts it again."),
	}
}

// OnAdd implements cache.ResourceEventHandler.
func (c *Migrations) OnAdd(obj any, _ bool) { c.OnUpdate(nil, obj) }

// OnUpdate implements cache.ResourceEventHandler.
func (c *Migrations) OnUpdate(_, obj any) {
	m := obj.(*svmv1.StorageVersionMigration)
	c.mu.Lock()
	defer c.mu.Unlock()
	before, known := c.byName[m.Name]
	sameRun := known && before.UID == m.UID && active(before.StorageVersionMigration)
	progressed := before.progressed
	if !sameRun || before.Status.Counts != m.Status.Counts {
		progressed = c.clock.Now()
	}
	c.byName[m.Name] = tracked{StorageVersionMigration: m, progressed: progressed}
}

// OnDelete implements cache.ResourceEventHandler.
func (c *Migrations) OnDelete(obj any) {
	if name, err := cache.DeletionHandlingObjectToName(obj); err == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.byName, name.Name)
	}
}

// Describe implements prometheus.Collector.
func (c *Migrations) Describe(descriptions chan<- *prometheus.Desc) {
	for _, description := range []*prometheus.Desc{c.phases, c.remaining, c.failed, c.waiting, c.lastProgress} {
		descriptions <- description
	}
}

// Collect implements prometheus.Collector.
func (c *Migrations) Collect(samples chan<- prometheus.Metric) {
	gauge := func(description *prometheus.Desc, value int64, labels ...string) {
		samples <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, float64(value), labels...)
	}
	phases, resources := c.summarize()
	for phase, count := range phases {
		gauge(c.phases, count, string(phase))
	}
	for name, s := range resources {
		gauge(c.remaining, s.remaining, name.Group, name.Resource)
		var failed int64
		if s.newest != nil && s.newest.Status.Phase == svmv1.PhaseFailed {
			failed = 1
		}
		gauge(c.failed, failed, name.Group, name.Resource)
		for reason := range s.waiting {
			gauge(c.waiting, 1, name.Group, name.Resource, string(reason))
		}
		if !s.progressed.IsZero() {
			gauge(c.lastProgress, s.progressed.Unix(), name.Group, name.Resource)
		}
	}
}

func (c *Migrations) summarize() (map[svmv1.Phase]int64, map[schema.GroupResource]*summary) {
	c.mu.Lock()
	defer c.mu.Unlock()
	phases := map[svmv1.Phase]int64{
		svmv1.PhasePending: 0, svmv1.PhaseRunning: 0, svmv1.PhaseSuspended: 0, svmv1.PhaseSucceeded: 0, svmv1.PhaseFailed: 0,
	}
	resources := map[schema.GroupResource]*summary{}
	for _, m := range c.byName {
		phases[cmp.Or(m.Status.Phase, svmv1.PhasePending)]++
		name := m.Spec.Resource.GroupResource()
		if resources[name] == nil {
			resources[name] = &summary{waiting: sets.New[migrator.Reason]()}
		}
		resources[name].add(m)
	}
	return phases, resources
}

// summary is the state of one resource's migrations.
type summary struct {
	remaining  int64
	newest     *svmv1.StorageVersionMigration
	waiting    sets.Set[migrator.Reason]
	progressed time.Time
}

func (s *summary) add(m tracked) {
	if m.Status.Phase.Finished() {
		if !m.Spec.DryRun && (s.newest == nil || finishedLater(m.StorageVersionMigration, s.newest)) {
			s.newest = m.StorageVersionMigration
		}
		return
	}
	counts := migrator.Counts(m.Status.Counts)
	s.remaining += max(counts.Total-counts.Done(), 0)
	if reason := reasonOf(m.StorageVersionMigration); reason.Waiting() {
		s.waiting.Insert(reason)
	}
	if active(m.StorageVersionMigration) && m.progressed.After(s.progressed) {
		s.progressed = m.progressed
	}
}

func finishedLater(a, b *svmv1.StorageVersionMigration) bool {
	if !a.Status.CompletionTime.Equal(b.Status.CompletionTime) {
		return b.Status.CompletionTime.Before(a.Status.CompletionTime)
	}
	// Times are whole seconds, and a retry can finish within one.
	return metaclient.Later(a.ResourceVersion, b.ResourceVersion)
}

// active reports whether a migration should be getting further: it is neither queued nor suspended.
func active(m *svmv1.StorageVersionMigration) bool {
	return !m.Status.Phase.Finished() && m.Status.Phase != svmv1.PhaseSuspended && reasonOf(m) != migrator.ReasonQueued
}

func reasonOf(m *svmv1.StorageVersionMigration) migrator.Reason {
	reason, _ := svmclient.State(m.Status)
	return migrator.Reason(reason)
}
