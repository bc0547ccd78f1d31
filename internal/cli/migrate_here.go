package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/internal/request"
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

// migrateHere runs the pending migrations in this process, and prints the result.
func (a *app) migrateHere(cmd *cobra.Command, o *migrateOptions, result *migrationsResult) error {
	ctx := cmd.Context()
	config, err := a.restConfig()
	if err != nil {
		return err
	}
	if o.resume != "" {
		if err := loadCheckpoints(o.resume, config.Host, result.Migrations); err != nil {
			return usageError(err)
		}
	}
	if err := failWithoutPermissions(ctx, config, result.Migrations); err != nil {
		return err
	}
	o.engine.Clock, o.engine.MonitorGracePeriod = a.Clock, missingGracePeriod
	engine, err := migrator.New(config, o.engine)
	if err != nil {
		return usageError(err)
	}
	defer func() { _ = engine.Close() }()

	if seconds := o.spec.ActiveDeadlineSeconds; seconds != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, time.Duration(*seconds)*time.Second, errDeadline)
		defer cancel()
	}
	a.runAll(ctx, engine, result.Migrations)

	code, resumed := result.exitCode(cmd.Context().Err() != nil), o.resume
	if ctx.Err() != nil && code != exitOK {
		a.offerResume(cmd, config.Host, result, o.names)
	}
	if superseded := code == exitOK || result.NextCommand != ""; superseded && resumed != "" && !o.spec.DryRun {
		_ = os.Remove(resumed) // A checkpoint must not outlive its run, and be taken for a later one.
	}
	if err := a.print(o.format, result); err != nil {
		return err
	}
	return exitWith(code)
}

// runAll runs the pending migrations side by side. When ctx ends they pause, so that each has a checkpoint.
func (a *app) runAll(ctx context.Context, engine *migrator.Migrator, migrations []migration) {
	working, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()
	go func() {
		select {
		case <-working.Done():
			return
		case <-ctx.Done():
		}
		select {
		case <-working.Done():
		case <-a.Clock.After(stopTimeout):
			abandon()
		}
	}()
	asked := a.Clock.Now()
	a.withProgress(migrations, func(update func(int, migration)) {
		var all sync.WaitGroup
		for i := range migrations {
			m := &migrations[i]
			if m.Phase.Finished() {
				continue
			}
			r := request.FromSpec(m.spec)
			r.Checkpoint, r.AskedAt, r.Pause = m.checkpoint, asked, ctx.Done()
			r.Progress = func(status migrator.Status) {
				m.observe(status)
				update(i, *m)
			}
			all.Go(func() {
				status, err := engine.Migrate(working, r)
				m.observe(status)
				m.StartTime = new(metav1.NewTime(asked))
				m.finish(err, context.Cause(ctx), a.Clock.Now())
				update(i, *m)
			})
		}
		all.Wait()
	})
}

func (m *migration) observe(status migrator.Status) {
	request.CopyStatus(&m.StorageVersionMigrationStatus, status)
	m.Phase, m.Reason, m.Message = svmv1.PhaseRunning, string(status.Reason), status.Message
	m.Checkpoint = ""
	// A success has no checkpoint. The one before it spares the work if the run as a whole is resumed.
	if status.Reason != migrator.ReasonMigrated && status.Reason != migrator.ReasonDryRunPassed {
		m.checkpoint = status.Checkpoint
	}
}

// finish records how the engine returned, and why it was told to stop, if it was.
func (m *migration) finish(err, stopped error, now time.Time) {
	failure, failed := errors.AsType[*migrator.Error](err)
	switch {
	case err == nil:
		m.Phase = svmv1.PhaseSucceeded
	case failed:
		m.fail(string(failure.Reason), failure.Message)
	case errors.Is(stopped, errDeadline):
		m.fail(svmv1.ReasonDeadlineExceeded, fmt.Sprintf("%v. It was at %s: %s", stopped, m.Reason, m.Message))
	default:
		m.Phase, m.Reason, m.Message = svmv1.PhaseSuspended, reasonInterrupted, err.Error()
	}
	m.EstimatedCompletionTime = nil
	if m.Phase.Finished() {
		m.CompletionTime = new(metav1.NewTime(now))
	}
}

func (a *app) offerResume(cmd *cobra.Command, server string, result *migrationsResult, names []string) {
	path, err := saveCheckpoints(server, result.Migrations)
	if err == nil {
		err = cmd.Flags().Set("resume", path)
	}
	if err != nil {
		fmt.Fprintf(a.ErrOut, "warning: the progress could not be saved, so another run will visit these objects again: %s\n", safeText(err.Error()))
		return
	}
	result.NextCommand = commandFor("migrate", names, cmd.Flags())
}
