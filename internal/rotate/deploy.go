package rotate

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/svm-controller/svm-controller/internal/apiservers"
	"github.com/svm-controller/svm-controller/internal/assurance"
)

// deployStopTimeout is how long a deploy command has to end once it is asked to.
const deployStopTimeout = 10 * time.Second

// rollOut checks the present stage's file, writes it, deploys it, and waits until every server has it.
func (r *rotation) rollOut(ctx context.Context) error {
	index := r.state.stageFile()
	lock, err := r.awaitEarlierDeploy(ctx)
	if err != nil {
		return err
	}
	defer lock.Close()
	if r.state.Reloads == nil {
		if err := r.admit(ctx, index); err != nil {
			return err
		}
	}
	if r.state.stage() == RemoveKey {
		if err := r.files.archive(r.state); err != nil {
			return err
		}
	}
	if err := r.files.replace(r.state, index); err != nil {
		return err
	}
	rollout := assurance.Rollout{File: r.state.file(index), Before: r.state.Reloads}
	// A deploy that failed can have left no server running, so this one must not need any.
	if state, err := r.cluster.state(ctx); err != nil || !rollout.Shown(state) {
		if err := r.deploy(ctx, lock); err != nil {
			return err
		}
	}
	_, err = r.cluster.waitFor(ctx, rollout.Pending)
	return err
}

// admit is the one gate before a file is written.
func (r *rotation) admit(ctx context.Context, index int) error {
	before, err := r.cluster.waitFor(ctx, func(apiservers.State) string { return "" })
	if err == nil {
		err = r.cluster.holdLease(ctx, r.state.ID, r.files.path)
	}
	if err == nil {
		err = r.requireSafe(ctx, index, true)
	}
	if err != nil {
		return err
	}
	r.state.Reloads = assurance.ReloadsOf(before)
	return r.files.saveState(r.state)
}

// awaitEarlierDeploy keeps two rolling restarts apart: the command of a run that was killed goes on.
func (r *rotation) awaitEarlierDeploy(ctx context.Context) (*os.File, error) {
	path := r.files.hidden("deploy")
	earlier, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	err = r.cluster.poll(ctx, func() string {
		if tryLock(earlier) {
			return ""
		}
		return "the deploy command of an earlier run has not ended, and holds a lock on " + path
	})
	if err != nil {
		return nil, errors.Join(err, earlier.Close())
	}
	return earlier, nil
}

func (r *rotation) deploy(ctx context.Context, lock *os.File) error {
	if r.Deploy == "" {
		r.Note(fmt.Sprintf("Now copy %s to every API server. Restart them one at a time, unless they reload it by themselves.", r.files.path))
		return nil
	}
	cmd := shell(ctx, r.Deploy, lock)
	cmd.Env = append(os.Environ(), "SVM_ENCRYPTION_CONFIG="+r.files.path, "SVM_ROTATION_STAGE="+string(r.state.stage()))
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = r.DeployInput, r.DeployOutput, r.DeployOutput, deployStopTimeout
	err := cmd.Run()
	_ = os.Remove(lock.Name()) // What the command left in the background may still hold it.
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil && !errors.Is(err, exec.ErrWaitDelay):
		return blockedf("the deploy command failed: %w", err)
	}
	return nil
}
