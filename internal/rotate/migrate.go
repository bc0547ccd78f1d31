package rotate

import (
	"context"

	"github.com/svm-controller/svm-controller/internal/apiservers"
	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/catalog"
	"github.com/svm-controller/svm-controller/internal/encryption"
	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/internal/pacing"
	"github.com/svm-controller/svm-controller/internal/selection"
	"github.com/svm-controller/svm-controller/internal/verify"
)

func (r *rotation) noteKeyIDs(ctx context.Context, state apiservers.State) error {
	if r.KMSKeyID != "" {
		r.state.KeyID.To = encryption.Hash(r.KMSKeyID)
		return nil
	}
	report, err := r.verifyOnce(ctx)
	r.state.KeyID = assurance.KeyIDChangeSince(state, report)
	return err
}

func (r *rotation) waitForKeyID(ctx context.Context) error {
	if r.KMSKeyID != "" { // It may correct an earlier run's.
		r.state.KeyID = assurance.KeyIDChange{To: encryption.Hash(r.KMSKeyID)}
	}
	providers := r.state.file(originalFile).WriteKeys()
	r.Note("Rotate the key in the KMS, if you have not yet. An API server asks its plugin for the key ID once a minute.")
	_, err := r.cluster.waitFor(ctx, func(state apiservers.State) string { return r.state.KeyID.Pending(state, providers) })
	return err
}

func (r *rotation) migrate(ctx context.Context) error {
	keys := selection.Keys{File: r.state.file(r.state.stageFile()), Path: r.files.path}
	selected, err := selection.Run(ctx, r.cluster.config, selection.Options{Keys: keys, Warn: r.Note})
	if err != nil {
		return err
	}
	o := r.Migrate
	o.Migrations = migrate.Plan(selected.Resources, keys, o.Template)
	result, err := migrate.Run(ctx, r.cluster.config, o)
	r.result.Migrations = result.Migrations
	result.DiscardResumeFile()
	if err := migrate.SaveWriteKeyProofs(result.Migrations); err != nil {
		r.warn("A later verify may not know the write key, since it could not be noted: " + err.Error())
	}
	switch {
	case err != nil:
		return err
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case result.Migrations.AnyFailed() || !result.Migrations.AllFinished():
		return blockedf("not every object was migrated, so every key stays")
	}
	return nil
}

func (r *rotation) verify(ctx context.Context) error {
	for attempt := 1; ; attempt++ {
		report, err := r.verifyOnce(ctx)
		verdict := report.Retires(r.plan().OldKeys)
		switch {
		case verdict.Verdict == assurance.Unknown && attempt < attempts:
		case err != nil:
			return err
		default:
			r.warn(report.Warnings...)
			return errorFor(verdict, "the old keys are not shown to be unused, so they stay")
		}
		if err := pacing.Sleep(ctx, r.cluster.clock, attemptPause); err != nil {
			return err
		}
	}
}

func (r *rotation) verifyOnce(ctx context.Context) (assurance.Report, error) {
	ctx, disconnect := context.WithCancel(ctx)
	defer disconnect()
	o := verify.Options{File: r.state.file(r.state.stageFile()), Etcd: r.etcd(), Clock: r.cluster.clock, Starting: func(catalog.Resource) {}}
	if r.UseKMS {
		if err := o.File.ConnectKMS(ctx).Err(); err != nil {
			return assurance.Report{}, err
		}
	}
	for _, m := range r.result.Migrations {
		o.WriteKeyProofs = append(o.WriteKeyProofs, m.WriteKeyProof)
	}
	return verify.Run(ctx, r.cluster.config, o)
}
