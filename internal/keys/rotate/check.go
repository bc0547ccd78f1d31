package rotate

import (
	"context"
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
func (r *rotation) untilKnown(ctx context.Context, judge func() (assurance.Safety, error)) error {
	for attempt := 1; ; attempt++ {
		safety, err := judge()
		known := err == nil && (safety == assurance.Safe || safety == assurance.Unsafe)
		if known || attempt == attempts {
			return err
		}
		if err := poll.Sleep(ctx, r.cluster.clock, attemptPause); err != nil {
			return err
		}
	}
}

// checkFile is check --encryption-config.
func (r *rotation) checkFile(ctx context.Context, o keycheck.Options) ([]verdict.Finding, error) {
	o.Etcd, o.UseKMS, o.Clock = r.etcd(), r.UseKMS, r.cluster.clock
	var report assurance.FileReport
	err := r.untilKnown(ctx, func() (_ assurance.Safety, err error) {
		report, err = keycheck.Run(ctx, r.cluster.clients, o)
		return report.Verdict, err
	})
	if err != nil {
		return nil, err
	}
	return report.Findings, nil
}

// checkAgainstPrevious is for a rotation that has deployed the file before this one.
func (r *rotation) checkAgainstPrevious(ctx context.Context, file fileIndex) ([]verdict.Finding, error) {
	return r.checkFile(ctx, keycheck.Options{Next: r.state.file(file), Current: r.state.file(file - 1), CurrentChecked: true})
}

func (r *rotation) checkMode(context.Context) ([]verdict.Finding, error) {
	if !slices.ContainsFunc(r.state.newKeys(), keyconfig.Key.Local) {
		return nil, nil
	}
	info, err := os.Stat(r.files.path)
	if err != nil {
		return nil, err
	}
	return exposure(r.files.path, info.Mode()), nil
}

// checkDeploy gathers what the gate needs beyond the facts that led to the step.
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
	var unaccounted []string
	for _, server := range r.seen.Servers {
		if server.ConfigHash == "" && r.state.Sightings.fileOf(server) == unknownFile {
			unaccounted = append(unaccounted, server.Name())
		}
	}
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
	return r.checkFile(ctx, keycheck.Options{Next: r.state.file(file), Current: r.state.file(file), CurrentChecked: true})
}

// checkRemoval holds the final file against what is stored. A value under an old key leads back to the migration.
func (r *rotation) checkRemoval(ctx context.Context, s step) error {
	findings, err := r.checkAgainstPrevious(ctx, finalFile)
	if err != nil {
		return err
	}
	if len(findings) == 0 {
		r.stored = readableWithoutOldKeys
		return nil
	}
	if _, err := r.observe(ctx); err != nil {
		return err
	}
	// A server without the old keys cannot say which key a value is under, only that it fails.
	unreadable := r.state.Released == finalFile && slices.ContainsFunc(r.seen.Servers, apiservers.Server.FailedToDecrypt)
	if !hasKind(findings, assurance.KindWouldBeUnreadable) && !unreadable {
		return pass(s.String(), findings...)
	}
	r.Note("An old key is still needed: " + findings[0].Message)
	r.stored = stale
	return nil
}
