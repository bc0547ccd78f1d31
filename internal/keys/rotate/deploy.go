package rotate

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/safefile"
)

// deployStopTimeout is how long a deploy command has to end once it is asked to.
const deployStopTimeout = 10 * time.Second

var errDeployFailed = errors.New("the deploy command failed")

// deploy writes a file, and runs the deploy command or asks the user to. The next observation shows whether the servers have it.
func (r *rotation) deploy(ctx context.Context, s step) error {
	s.file = max(s.file, r.state.start())
	findings, err := r.checkDeploy(ctx, s.file)
	if err != nil {
		return err
	}
	if err := pass(s.String(), findings...); err != nil {
		return err
	}
	if s.file < r.state.Released && !r.state.aborting() {
		r.Note("The file or a server has gone back, or an old key is needed again, so this stage is repeated.")
	}
	if err := r.files.archive(r.state); err != nil {
		return err
	}
	r.markDeploying(s.file)
	if err := r.save(); err != nil {
		return err
	}
	if err := r.files.replace(r.state, s.file); err != nil {
		return err
	}
	r.deployed = true
	r.deployedInDoubt = s.inDoubt
	r.awaited = s.file
	r.stored = unchecked
	if r.Deploy == "" {
		r.Note(fmt.Sprintf("Now copy %s to every API server. Restart them one at a time, unless they reload it by themselves.", r.files.path))
		return nil
	}
	return r.runDeployCommand(ctx, r.stageOf(s))
}

func (r *rotation) markDeploying(file fileIndex) {
	r.state.Sightings = r.state.Sightings.beforeDeploy(r.seen.Servers)
	r.state.Released = max(r.state.Released, file)
	r.state.Deploying = file
}

// awaitEarlierDeploy keeps two rolling restarts apart: the command of a run that was killed goes on.
func (r *rotation) awaitEarlierDeploy(ctx context.Context) error {
	return r.cluster.await(ctx, func() (string, error) {
		lock, err := safefile.TryLock(r.files.deployLockPath())
		if errors.Is(err, safefile.ErrLocked) {
			return "the deploy command of an earlier run has not ended, and holds a lock on " + r.files.deployLockPath(), nil
		}
		if err != nil {
			return "", err
		}
		return "", lock.Close()
	})
}

func (r *rotation) runDeployCommand(ctx context.Context, stage Stage) error {
	lock, err := safefile.TryLock(r.files.deployLockPath())
	if errors.Is(err, safefile.ErrLocked) {
		return blockedf("another deploy command holds a lock on %s", r.files.deployLockPath())
	}
	if err != nil {
		return err
	}
	defer lock.Close()
	cmd := shell(ctx, r.Deploy, lock)
	cmd.Env = append(os.Environ(),
		"SVM_ENCRYPTION_CONFIG="+r.files.path,
		"SVM_ROTATION_STAGE="+string(stage),
		"SVM_REPLACEABLE_SHA256="+strings.Join(r.replaceableSums(), " "),
	)
	cmd.Stdin = r.DeployInput
	cmd.Stdout = r.DeployOutput
	cmd.Stderr = r.DeployOutput
	cmd.WaitDelay = deployStopTimeout
	err = cmd.Run()
	_ = os.Remove(lock.Name()) // The next deploy gets a new lock, since what the command left in the background may hold this one.
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil && !errors.Is(err, exec.ErrWaitDelay):
		return blockedf("%w: %w", errDeployFailed, err)
	}
	return nil
}

// replaceableSums are those of the files whose keys are all in the archive, as sha256sum prints them.
func (r *rotation) replaceableSums() (sums []string) {
	for _, file := range r.parsed[r.state.start():] {
		sums = append(sums, file.Hash)
	}
	if r.state.aborting() {
		sums = append(sums, keyconfig.Hash(string(r.state.Abandoned.Original)))
	}
	for _, server := range r.seen.Servers { // A server may have the same text as a plain Unix file.
		if r.fileWithHash(server.ConfigHash) != foreignFile && !slices.Contains(sums, server.ConfigHash) {
			sums = append(sums, server.ConfigHash)
		}
	}
	for i, sum := range sums {
		sums[i] = strings.TrimPrefix(sum, "sha256:")
	}
	return sums
}
