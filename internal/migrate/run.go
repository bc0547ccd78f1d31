package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/migrate/request"
	"github.com/svm-controller/svm-controller/internal/verdict"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

const (
	// missingGracePeriod is short because every resource was in discovery a moment ago.
	missingGracePeriod = 5 * time.Second
	// stopTimeout is how long writes in flight may delay a stop.
	stopTimeout = 5 * time.Second
)

var errDeadline = errors.New("the time given with --active-deadline-seconds ran out")

// Options configure Run. Engine.Clock and Progress must be set.
type Options struct {
	Migrations Migrations
	Template   svmv1.StorageVersionMigrationSpec // what they were planned from. Its deadline is for all together
	Engine     migrator.Options
	ResumeFile string // from an earlier Result
	BackupDir  string // by default that of the ResumeFile, or else a new one
	// BackupNamespace, if set, has the originals saved in Secrets there, and not in files.
	BackupNamespace string
	Progress        Progress
}

// Result is how far each migration got. A run that was stopped early has a ResumeFile, or else a SaveError.
type Result struct {
	Migrations Migrations
	ResumeFile string
	SaveError  error
}

// DiscardResumeFile is for a caller whose next run visits every object again.
func (r Result) DiscardResumeFile() {
	if r.ResumeFile != "" {
		_ = os.Remove(r.ResumeFile) // It is a temporary file.
	}
}

// Run runs the pending migrations in this process. Cancelling ctx asks for a clean stop.
func Run(ctx context.Context, clients *cluster.Clients, o Options) (Result, error) {
	result := Result{Migrations: slices.Clone(o.Migrations)}
	if o.ResumeFile != "" {
		saved, err := loadResumeFile(o.ResumeFile, clients.Config.Host)
		if err != nil {
			return result, verdict.InputError{Err: err}
		}
		saved.giveCheckpoints(result.Migrations)
		o.BackupDir = cmp.Or(o.BackupDir, saved.BackupDir)
	}
	originals := chooseBackup(clients, o)
	if err := failWithoutPermissions(ctx, clients, result.Migrations); err != nil {
		return result, err
	}
	o.Engine.MonitorGracePeriod = missingGracePeriod
	if qps := int(o.Template.MaxQPS); qps > 0 {
		o.Engine.QPS = float64(qps)
		o.Engine.Burst = qps/10 + 1
	}
	engine, err := migrator.New(clients.Config, o.Engine)
	if err != nil {
		return result, verdict.InputError{Err: err}
	}
	defer engine.Close()

	if seconds := o.Template.ActiveDeadlineSeconds; seconds != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, time.Duration(*seconds)*time.Second, errDeadline)
		defer cancel()
	}
	runAll(ctx, engine, result.Migrations, originals, o.Engine.Clock, o.Progress)

	succeeded := result.Migrations.AllFinished() && !result.Migrations.AnyFailed()
	if ctx.Err() != nil && !succeeded {
		result.ResumeFile, result.SaveError = saveCheckpoints(clients.Config.Host, result.Migrations)
	}
	superseded := succeeded || result.ResumeFile != ""
	if superseded && o.ResumeFile != "" && !o.Template.DryRun {
		_ = os.Remove(o.ResumeFile) // A checkpoint must not outlive its run, and be taken for a later one.
	}
	return result, nil
}

// runAll runs the pending migrations side by side. When ctx ends they pause, so that each has a checkpoint.
func runAll(
	ctx context.Context,
	engine *migrator.Migrator,
	migrations Migrations,
	originals migrator.Backup,
	clock clock.Clock,
	progress Progress,
) {
	working, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()
	cancelTimeout := context.AfterFunc(ctx, func() {
		select {
		case <-working.Done():
		case <-clock.After(stopTimeout):
			abandon()
		}
	})
	defer cancelTimeout()

	asked := clock.Now()
	update, stop := progress(migrations)
	defer stop()
	var all sync.WaitGroup
	for i := range migrations {
		m := &migrations[i]
		if m.Phase.Finished() {
			continue
		}
		r := request.FromSpec(m.Spec)
		r.Checkpoint = m.Checkpoint
		r.AskedAt = asked
		r.Pause = ctx.Done()
		r.Backup = originals
		r.Progress = func(s migrator.Status) {
			m.observe(s)
			update(i, *m)
		}
		all.Go(func() {
			last, err := engine.Migrate(working, r)
			m.observe(last)
			m.StartTime = new(metav1.NewTime(asked))
			m.finish(err, context.Cause(ctx), clock.Now())
			update(i, *m)
		})
	}
	all.Wait()
}

func (m *Migration) observe(s migrator.Status) {
	// A success has no checkpoint. Keep the last one, so that resuming the whole run does not redo this resource.
	if s.Reason == migrator.ReasonMigrated || s.Reason == migrator.ReasonDryRunPassed {
		s.Checkpoint = m.Checkpoint
	}
	request.CopyStatus(&m.StorageVersionMigrationStatus, s)
	m.setPhase(svmv1.PhaseRunning, string(s.Reason), s.Message)
}

// finish records how the engine returned, and why it was told to stop, if it was.
func (m *Migration) finish(err, stopped error, now time.Time) {
	failure, failed := errors.AsType[*migrator.Error](err)
	switch {
	case err == nil:
		m.Phase = svmv1.PhaseSucceeded
	case failed:
		m.fail(string(failure.Reason), failure.Message)
	case errors.Is(stopped, errDeadline):
		m.fail(svmv1.ReasonDeadlineExceeded, fmt.Sprintf("%v. It was at %s: %s", stopped, m.Reason, m.Message))
	default:
		m.setPhase(svmv1.PhaseSuspended, ReasonInterrupted, err.Error())
	}
	m.EstimatedCompletionTime = nil
	if m.Phase.Finished() {
		m.CompletionTime = new(metav1.NewTime(now))
	}
}
