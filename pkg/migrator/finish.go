package migrator

import (
	"context"
	"errors"
	"fmt"

	"github.com/svm-controller/svm-controller/internal/crd"
)

// finish takes the one step that cannot be undone, and reports success.
func (r *run) finish(ctx context.Context, t target) error {
	counts := r.status.get().Counts
	reason, message := ReasonMigrated, fmt.Sprintf("%d objects: %d rewritten, %d already current, %d superseded, %d deleted",
		counts.Total, counts.Rewritten, counts.Current, counts.Superseded, counts.Deleted)
	switch {
	case r.request.DryRun:
		reason, message = ReasonDryRunPassed, fmt.Sprintf("dry run: none of %d objects would be refused, and nothing was written", counts.Total)
	case t.crd == nil || len(t.crd.OldStoredVersions()) == 0:
	case len(r.request.Namespaces) > 0:
		r.status.warn("the CRD's storedVersions was not trimmed, since only some namespaces were migrated")
	default:
		if err := r.trim(ctx, t); err != nil {
			return err
		}
		message += fmt.Sprintf("; storedVersions is now [%s]", t.crd.Storage().Name)
	}
	if counts.Mutated > 0 && !r.request.DryRun {
		r.status.warn(fmt.Sprintf("%d objects were changed by admission during the write; see the findings", counts.Mutated))
	}
	r.status.succeed(reason, message)
	return nil
}

func (r *run) trim(ctx context.Context, t target) error {
	err := r.persist(ctx, "recording the verdict", ReasonTrimFailed, func() error { return r.request.Record(ctx, r.status.get()) })
	if err != nil {
		return err
	}
	return r.persist(ctx, "every object is migrated, but trimming the CRD's storedVersions failed", ReasonTrimFailed, func() error {
		err := t.crd.Trim(ctx, r.client, t.resource.GVR.GroupResource(), fieldManager)
		if errors.Is(err, crd.ErrChanged) {
			return startOver("the CRD changed before its storedVersions could be trimmed")
		}
		return err
	})
}
