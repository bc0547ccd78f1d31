package rotate

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/cluster/poll"
	keycheck "github.com/svm-controller/svm-controller/internal/keys/check"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

const (
	attempts     = 3
	attemptPause = 2 * time.Second
)

// untilKnown asks again after an unknown verdict or an error, since traffic or a server that has just started can be the cause.
func (r *rotation) untilKnown(ctx context.Context, judge func() (verdict.Verdict, error)) error {
	attempt := 0
	return poll.Until(ctx, r.cluster.Clock, attemptPause, func() (done bool, _ error) {
		attempt++
		found, err := judge()
		known := err == nil && (found == verdict.Fine || found == verdict.Unsafe)
		if known || attempt == attempts {
			return true, err
		}
		return false, nil
	})
}

// checkFile makes the same check as kubectl svm check --encryption-config.
func (r *rotation) checkFile(ctx context.Context, o keycheck.Options) ([]verdict.Finding, error) {
	o.Etcd = r.etcd()
	o.UseKMS = r.UseKMS
	o.Clock = r.cluster.Clock
	var report assurance.FileReport
	err := r.untilKnown(ctx, func() (_ verdict.Verdict, err error) {
		report, err = keycheck.Run(ctx, r.cluster.Clients, o)
		return report.Verdict, err
	})
	if err != nil {
		return nil, err
	}
	return report.Findings, nil
}

// checkAgainstPrevious is for a rotation that has deployed the file before this one.
func (r *rotation) checkAgainstPrevious(ctx context.Context, file fileIndex) ([]verdict.Finding, error) {
	return r.checkFile(ctx, keycheck.Options{Next: r.parsed[file], Current: r.parsed[file-1], CurrentChecked: true})
}

// checkMode matters only if the file gets a new secret.
func (r *rotation) checkMode(context.Context) ([]verdict.Finding, error) {
	if !slices.ContainsFunc(r.state.newKeys(), keyconfig.Key.Local) {
		return nil, nil
	}
	info, err := os.Stat(r.files.path)
	if errors.Is(err, fs.ErrNotExist) { // It gets the mode 0600.
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return exposure(r.files.path, info.Mode()), nil
}

// checkDeploy returns what speaks against deploying a file. It takes the Lease before a file goes out for the first time.
func (r *rotation) checkDeploy(ctx context.Context, file fileIndex) ([]verdict.Finding, error) {
	findings, err := r.checkMode(ctx)
	switch {
	case err != nil || len(findings) > 0:
		return findings, err
	case file == finalFile: // checkRemoval has just passed.
		return nil, r.cluster.holdLease(ctx, r.state.ID, r.files.path)
	case file > r.state.Released:
		if err := r.cluster.holdLease(ctx, r.state.ID, r.files.path); err != nil {
			return nil, err
		}
		return r.checkAgainstPrevious(ctx, file)
	}
	return r.checkRedeploy(ctx, file)
}

// checkRedeploy is for a file that has every key of the rotation. It can only lose a key of another
// file, which a server without a hash may have been given when it restarted or reloaded outside a deploy.
func (r *rotation) checkRedeploy(ctx context.Context, file fileIndex) ([]verdict.Finding, error) {
	unaccounted := r.state.Sightings.unaccounted(r.seen.Servers)
	switch {
	case len(unaccounted) == 0 || r.state.Deploying != originalFile:
		return nil, nil
	case !r.hasEtcd():
		return []verdict.Finding{{
			Verdict: verdict.Unknown,
			Kind:    kindFileNotShown,
			Message: "no hash shows which file a deploy would replace on " + list(unaccounted),
			Remedy:  verdict.Remedy{Action: giveEtcd},
		}}, nil
	}
	return r.checkFile(ctx, keycheck.Options{Next: r.parsed[file], Current: r.parsed[file], CurrentChecked: true})
}

// checkRemoval holds the final file against what is stored. A value under an old key leads back to the migration.
func (r *rotation) checkRemoval(ctx context.Context) error {
	findings, err := r.checkAgainstPrevious(ctx, finalFile)
	if err != nil {
		return err
	}
	if len(findings) > 0 { // Look again, to see whether a server has failed to decrypt meanwhile.
		if _, err := r.observe(ctx); err != nil {
			return err
		}
	}
	found, err := judgeRemoval(removalFacts{
		findings:      findings,
		released:      r.state.Released,
		decryptFailed: slices.ContainsFunc(r.seen.Servers, apiservers.Server.FailedToDecrypt),
	})
	if err != nil {
		return err
	}
	if found == stale {
		r.Note("An old key is still needed: " + findings[0].Message)
	}
	r.stored = found
	return nil
}

// removalFacts are all that it follows from whether the old keys can go.
type removalFacts struct {
	// findings come from the check of the final file against the servers and what is stored.
	findings []verdict.Finding
	released fileIndex
	// decryptFailed means that some server has met a value which its keys do not read.
	decryptFailed bool
}

// judgeRemoval lets the old keys go only if the check found nothing at all. Where another
// migration can help, it returns stale. Anything else, a doubt included, stops the rotation.
func judgeRemoval(f removalFacts) (stored, error) {
	// A server without the old keys cannot say which key a value is under, only that it fails.
	missesOldKey := f.released == finalFile && f.decryptFailed
	switch {
	case len(f.findings) == 0:
		return readableWithoutOldKeys, nil
	case missesOldKey || hasKind(f.findings, assurance.KindWouldBeUnreadable):
		return stale, nil
	}
	return unchecked, pass(step{action: checkRemoval}.String(), f.findings...)
}
