package rotate

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/cluster/poll"
	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/internal/migrate/selection"
	"github.com/svm-controller/svm-controller/internal/verdict"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// watchInterval is how often the servers are looked at during a migration.
const watchInterval = 5 * time.Second

var errServerWentBack = errors.New("an API server no longer has the file")

// rehearseMigration is a dry run of every write, which finds missing permissions, and objects that would be refused or changed.
func (r *rotation) rehearseMigration(ctx context.Context) ([]verdict.Finding, error) {
	if r.rehearsed {
		return nil, nil
	}
	r.rehearsed = true
	o := r.Migrate
	o.Template.DryRun = true
	o.Progress = func(migrate.Migrations) (func(int, migrate.Migration), func()) {
		r.Note("Trying every write in a dry run")
		return func(int, migrate.Migration) {}, func() {}
	}
	migrations, err := r.runMigrations(ctx, o, selection.Keys{})
	if err != nil {
		return nil, err
	}
	findings := failuresOf(migrations)
	if o.BackupDir == "" {
		findings = append(findings, withoutBackupDir(migrations)...)
	}
	if len(findings) > 0 {
		r.result.Migrations = migrations
	}
	return findings, nil
}

// withoutBackupDir finds the objects that would have to be saved. The real run would fail on them, since
// the default folder takes no copy of an encrypted object. A dry run saves nothing, and so does not notice.
func withoutBackupDir(rehearsed migrate.Migrations) (findings []verdict.Finding) {
	for _, m := range rehearsed {
		mutates := m.Counts.Mutated > 0 && m.Spec.Mutation == svmv1.MutationAllow
		saves := m.Counts.Pruned > 0 || mutates
		if m.Phase != svmv1.PhaseSucceeded || !saves {
			continue
		}
		findings = append(findings, verdict.Finding{
			Verdict: verdict.Unsafe,
			Kind:    kindNoBackupDir,
			Message: fmt.Sprintf("objects of %s would be saved before their write changes them, and files in the default folder are not encrypted",
				m.Resource),
			Remedy: verdict.Remedy{Action: "Give a --backup-dir on an encrypted disk"},
		})
	}
	return findings
}

func (r *rotation) migrate(ctx context.Context) error {
	if err := r.cluster.holdLease(ctx, r.state.ID, r.files.path); err != nil {
		return err
	}
	// The engine would wait for ever for a server that only a deploy can mend.
	watched, cancel := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		cancel(poll.Every(watched, r.cluster.Clock, watchInterval, func() error {
			if r.serverWentBack(watched) {
				return errServerWentBack
			}
			return nil
		}))
	})
	migrations, err := r.runMigrations(watched, r.Migrate, r.migrationKeys())
	cancel(nil)
	watcher.Wait()

	r.result.Migrations = migrations
	if err := migrate.SaveWriteKeyProofs(migrations); err != nil {
		r.warn("A later verify may not know the write key, since it could not be noted: " + err.Error())
	}
	failures := failuresOf(migrations)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err == nil && len(failures) == 0:
		r.stored = migrated
		return nil
	case errors.Is(context.Cause(watched), errServerWentBack) || r.serverWentBack(ctx):
		return nil
	case err != nil:
		return err
	}
	return pass("remove the old keys", failures...)
}

func (r *rotation) serverWentBack(ctx context.Context) bool {
	f, err := r.observe(ctx)
	return err == nil && f.serverWentBack()
}

func (r *rotation) migrationKeys() selection.Keys {
	return selection.Keys{File: r.parsed[r.state.migrationFile()], Path: r.files.path}
}

// runMigrations migrates all that the file covers. expected is zero in a rehearsal, when the servers still write with the old keys.
func (r *rotation) runMigrations(ctx context.Context, o migrate.Options, expected selection.Keys) (migrate.Migrations, error) {
	selected, err := selection.Run(ctx, r.cluster.Clients, selection.Options{Keys: r.migrationKeys(), Warn: r.Note})
	if err != nil {
		return nil, err
	}
	o.Migrations = migrate.Plan(selected.Resources, expected, o.Template)
	result, err := migrate.Run(ctx, r.cluster.Clients, o)
	result.DiscardResumeFile()
	if err == nil {
		err = context.Cause(ctx)
	}
	return result.Migrations, err
}

func failuresOf(migrations migrate.Migrations) (findings []verdict.Finding) {
	for _, m := range migrations {
		if m.Phase == svmv1.PhaseSucceeded {
			continue
		}
		finding := verdict.Finding{
			Verdict: verdict.Blocked,
			Kind:    kindMigrationFails,
			Message: fmt.Sprintf("%s cannot be migrated: %s", m.Resource, m.Message),
			Objects: int(m.Counts.Failed),
		}
		for _, failure := range m.Failures {
			finding.Examples = append(finding.Examples, cache.NewObjectName(failure.Namespace, failure.Name).String())
		}
		findings = append(findings, finding)
	}
	return findings
}
