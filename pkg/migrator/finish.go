package migrator

import (
	"context"
	"errors"
	"fmt"

	"github.com/svm-controller/svm-controller/internal/crd"
	"github.com/svm-controller/svm-controller/internal/metaclient"
	"github.com/svm-controller/svm-controller/internal/writer"
)

// finisher takes the one step that cannot be undone, and reports success.
type finisher struct {
	request Request
	client  *metaclient.Client
	status  *reporter
}

func (f finisher) finish(ctx context.Context, t target) error {
	counts := f.status.get().Counts
	reason, message := ReasonMigrated, fmt.Sprintf("%d objects: %d rewritten, %d already current, %d superseded, %d deleted",
		counts.Total, counts.Rewritten, counts.Current, counts.Superseded, counts.Deleted)
	switch {
	case f.request.DryRun:
		reason, message = ReasonDryRunPassed, fmt.Sprintf("dry run: none of %d objects would be refused, and nothing was written", counts.Total)
	case t.crd == nil || len(t.crd.OldStoredVersions()) == 0:
	case len(f.request.Namespaces) > 0:
		f.status.warn("the CRD's storedVersions was not trimmed, since only some namespaces were migrated")
	default:
		if err := f.trim(ctx, t); err != nil {
			return err
		}
		message += fmt.Sprintf("; storedVersions is now [%s]", t.crd.Storage().Name)
	}
	if counts.Mutated > 0 && !f.request.DryRun {
		f.status.warn(fmt.Sprintf("%d objects were changed by admission during the write; see the findings", counts.Mutated))
	}
	f.status.succeed(reason, message)
	return nil
}

func (f finisher) trim(ctx context.Context, t target) error {
	err := f.status.retry(ctx, "recording the verdict", ReasonTrimFailed, func() error { return f.request.Record(ctx, f.status.get()) })
	if err != nil {
		return err
	}
	return f.status.retry(ctx, "every object is migrated, but trimming the CRD's storedVersions failed", ReasonTrimFailed, func() error {
		err := t.crd.Trim(ctx, f.client, t.resource.GVR.GroupResource(), writer.FieldManager)
		if errors.Is(err, crd.ErrChanged) {
			return startOver("the CRD changed before its storedVersions could be trimmed")
		}
		return err
	})
}
