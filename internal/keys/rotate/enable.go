package rotate

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// enable gives API servers that have no EncryptionConfiguration one that encrypts nothing. A server without
// the flag cannot read what another encrypts, so all must have that file before any gets a key.
func (r *rotation) enable(ctx context.Context) error {
	if err := r.identify(ctx); err != nil {
		return err
	}
	if !r.result.Resumed {
		if err := r.checkBeforeFirstFile(ctx); err != nil {
			return err
		}
	}
	if r.DryRun {
		return nil
	}
	if err := r.begin(ctx); err != nil {
		return err
	}
	if _, err := r.files.read(); errors.Is(err, fs.ErrNotExist) {
		if err := r.files.write(r.files.path, r.state.Files[originalFile], nil); err != nil {
			return err
		}
	}
	if err := r.awaitEarlierDeploy(ctx); err != nil {
		return err
	}
	pending, err := r.whyNotEnabled(ctx)
	if err != nil || pending == "" {
		return err
	}
	r.done = 0
	r.Starting(r.plan())
	if r.Deploy != "" {
		if err := r.runDeployCommand(ctx, Enable); err != nil {
			return err
		}
	}
	return r.cluster.await(ctx, func() (string, error) { return r.whyNotEnabled(ctx) })
}

// checkBeforeFirstFile keeps a mistyped path from replacing the file that the servers run.
func (r *rotation) checkBeforeFirstFile(ctx context.Context) error {
	view, err := r.cluster.look(ctx)
	if err != nil {
		return pass(r.goal(), r.unanswered(err))
	}
	if view.Gap != "" {
		return pass(r.goal(), r.unseen(kindServersHidden, view.State))
	}
	for _, server := range view.Servers {
		switch {
		case server.Configured() || server.EncryptionFile != "":
			return verdict.InputError{Err: fmt.Errorf("%s does not exist, and %s has an EncryptionConfiguration already. Give that file",
				r.files.path, server.Name())}
		case !assurance.LacksEncryptionFlag(server) && !r.hasEtcd():
			return pass(r.goal(), verdict.Finding{
				Verdict: verdict.Unknown,
				Kind:    kindFileNotShown,
				Message: server.Name() + " is older than Kubernetes 1.34, and does not show which EncryptionConfiguration it has",
				Remedy:  verdict.Remedy{Action: giveEtcd},
			})
		}
	}
	return r.checkStart(ctx)
}

// whyNotEnabled returns "" once every server has the first file.
func (r *rotation) whyNotEnabled(ctx context.Context) (string, error) {
	view, err := r.cluster.look(ctx)
	switch {
	case err != nil:
		return r.unanswered(err).Describe(nil), nil
	case view.Gap != "":
		return view.Gap, nil
	}
	if at := slices.IndexFunc(view.Servers, r.hasOtherThanFirstFile); at >= 0 {
		return "", pass(r.goal(), r.otherFile(view.Servers[at].Name()))
	}
	var causes []string
	for _, finding := range assurance.MissingEncryptionFlag(view.State) {
		causes = append(causes, finding.Message)
	}
	return list(causes), nil
}

func (r *rotation) hasOtherThanFirstFile(server apiservers.Server) bool {
	if server.ConfigHash != "" {
		return !r.parsed[originalFile].HasHash(server.ConfigHash)
	}
	_, encrypts := keyconfig.ForeignKey(server.KeysWritten())
	return encrypts
}
