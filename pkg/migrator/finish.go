package migrator

import (
	"context"
	"errors"
	"fmt"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/engine/writer"
	"github.com/svm-controller/svm-controller/internal/safetext"
)

// finisher takes the one step that cannot be undone, and reports success.
type finisher struct {
	request    Request
	client     *metaclient.Client
	stillHolds func(context.Context, passResult) error
	status     *reporter
}

func (f finisher) finish(ctx context.Context, t target, done passResult, confirmed assurance.Conclusion) error {
	counts := f.status.get().Counts
	reason, message := ReasonMigrated, fmt.Sprintf("%d objects: %d rewritten, %d already current, %d superseded, %d deleted",
		counts.Total, counts.Rewritten, counts.Current, counts.Superseded, counts.Deleted)
	if confirmed.Key.Name != "" && counts.Total > 0 {
		message += "; they are stored under " + safetext.Line(confirmed.Key.String())
	}
	heldBack := trimHeldBack(f.status.get())
	switch {
	case f.request.DryRun:
		reason, message = ReasonDryRunPassed, fmt.Sprintf("dry run: none of %d objects would be refused, and nothing was written", counts.Total)
	case t.crd == nil || !t.crd.NeedsTrim(writer.FieldManager):
	case len(f.request.Namespaces) > 0:
		f.status.warn("the CRD's storedVersions was not trimmed, since only some namespaces were migrated")
	case heldBack != nil:
		f.status.warn(heldBack.Error())
		message += "; storedVersions was not trimmed, since managedFields still need an old version"
	default:
		if err := f.trim(ctx, t, done); err != nil {
			return err
		}
		message += fmt.Sprintf("; storedVersions is now [%s]", t.crd.Storage().Name)
	}
	message += reportChanges(f.request, f.status)
	f.status.succeed(reason, message)
	return nil
}

func (f finisher) trim(ctx context.Context, t target, done passResult) error {
	err := f.status.retry(ctx, "recording the verdict", ReasonTrimFailed, func() error {
		err := f.request.Record(ctx, f.status.get())
		if err != nil && apierror.Classify(err) == apierror.Local {
			return apierror.Outage{Err: err}
		}
		return err
	})
	if err != nil {
		return err
	}
	err = f.status.retry(ctx, "every object is migrated, but trimming the CRD's storedVersions failed", ReasonTrimFailed, func() error {
		if err := f.stillHolds(ctx, done); err != nil { // An outage may have been a restore.
			return err
		}
		err := t.crd.Trim(ctx, f.client, t.resource.GVR.GroupResource(), writer.FieldManager, f.status.clock.Now())
		if errors.Is(err, crdmodel.ErrChanged) {
			return startOver("the CRD changed before its storedVersions could be trimmed")
		}
		return err
	})
	if err != nil {
		return err
	}
	return f.stillHolds(ctx, done)
}
