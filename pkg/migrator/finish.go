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
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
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
	end := planEnding(f.request, t, f.status.get(), confirmed.Key)
	if end.warning != "" {
		f.status.warn(end.warning)
	}
	if end.trim {
		if err := f.trim(ctx, t, done); err != nil {
			return err
		}
	}
	changes := reportChanges(f.request, f.status)
	f.status.succeed(end.reason, end.message+changes)
	return nil
}

// ending is how a confirmed migration ends.
type ending struct {
	// trim means that the CRD's storedVersions is to be trimmed. The message takes that as done.
	trim    bool
	reason  Reason
	message string
	// warning says why a trim that is due is left out.
	warning string
}

// planEnding decides on the trim. key is the one that the objects are under, or zero.
func planEnding(request Request, t target, status Status, key keyconfig.Key) ending {
	counts := status.Counts
	if request.DryRun {
		message := fmt.Sprintf("dry run: none of %d objects would be refused, and nothing was written", counts.Total)
		return ending{reason: ReasonDryRunPassed, message: message}
	}
	end := ending{reason: ReasonMigrated}
	end.message = fmt.Sprintf("%s: %d rewritten, %d already current, %d superseded, %d deleted",
		safetext.Counted(counts.Total, "object"), counts.Rewritten, counts.Current, counts.Superseded, counts.Deleted)
	if key.Name != "" && counts.Total > 0 {
		end.message += "; they are stored under " + safetext.Line(key.String())
	}
	heldBack := trimHeldBack(status)
	switch {
	case !t.needsTrim():
	case len(request.Namespaces) > 0:
		end.warning = "the CRD's storedVersions was not trimmed, since only some namespaces were migrated"
	case heldBack != nil:
		end.warning = heldBack.Error()
		end.message += "; storedVersions was not trimmed, since managedFields still need an old version"
	default:
		end.trim = true
		end.message += fmt.Sprintf("; storedVersions is now [%s]", t.crd.Storage().Name)
	}
	return end
}

func (f finisher) trim(ctx context.Context, t target, done passResult) error {
	err := f.status.retry(ctx, "saving the result", ReasonTrimFailed, func() error {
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
