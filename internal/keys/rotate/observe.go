package rotate

import (
	"context"
	"errors"
	"fmt"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/cluster/provenance"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/keys/config/keyfile"
	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// load is one process, between two reloads of its keys.
type load struct {
	process string
	reloads int
}

// observe gathers the facts. What it cannot see is among them as a doubt, and an error ends the run.
func (r *rotation) observe(ctx context.Context) (facts, error) {
	text, err := r.files.read()
	if err != nil {
		return facts{}, err
	}
	f := facts{
		last:     r.state.last(),
		onDisk:   r.state.indexOf(text),
		awaited:  r.awaited,
		stored:   r.stored,
		aborting: r.state.aborting(),
	}
	if f.onDisk == foreignFile {
		return facts{}, r.files.edited()
	}
	if !r.deployed {
		f.interrupted = r.state.Deploying
	}
	if err := r.observeServers(ctx, &f); err != nil {
		return facts{}, err
	}
	f.released = r.state.Released
	arrived := len(f.doubts) == 0 && len(f.notYetLoaded()) == 0
	// A server that was down before a deploy and still is has not got the file, and needs another deploy when it is back.
	leftOut := len(f.doubts) > 0 && r.deployedInDoubt
	if arrived || leftOut {
		r.awaited = originalFile
	}
	r.deployedInDoubt = false
	return f, r.save()
}

func (r *rotation) observeServers(ctx context.Context, f *facts) error {
	r.seen = apiservers.State{}
	if err := r.identify(ctx); err != nil {
		if errors.As(err, new(migrate.RefusedError)) {
			return err
		}
		f.doubts = append(f.doubts, r.unanswered(err))
		return nil
	}
	view, err := r.cluster.look(ctx)
	if err != nil {
		f.doubts = append(f.doubts, r.unanswered(err))
		return nil
	}
	if view.NoMetrics || len(view.Leases) == 0 {
		f.doubts = append(f.doubts, r.unseen(kindServersHidden, view.State))
		return nil
	}
	r.seen = view.State
	if view.Gap != "" {
		f.doubts = append(f.doubts, r.unseen(kindUnreachable, view.State))
	}
	for _, server := range view.notReady {
		f.notReady = append(f.notReady, notReady(server))
	}
	r.judgeFlags(f)
	if r.state.followsKMS() {
		f.keyIDPending = r.state.KeyID.Pending(view.State, r.parsed[originalFile].WriteKeys())
		return nil
	}
	r.judgeFiles(f)
	return r.takeRoll(view, f)
}

// identify makes sure, once, that this is the rotation's cluster and that no other rotation is at work on it.
func (r *rotation) identify(ctx context.Context) error {
	if r.identified {
		return nil
	}
	id, err := provenance.ClusterID(ctx, r.cluster.Clients)
	if err != nil {
		return err
	}
	if r.result.Resumed && id != r.state.Cluster {
		return blockedf("%s is of a rotation in another cluster: check the kubeconfig and its context", r.files.statePath())
	}
	r.state.Cluster = id
	_, err = r.cluster.ownLease(ctx, r.state.ID)
	r.identified = err == nil
	return err
}

// unanswered tells servers that are down, which a deploy may bring back, from servers that refuse.
func (r *rotation) unanswered(err error) verdict.Finding {
	finding := verdict.Finding{
		Verdict: verdict.Unknown,
		Kind:    kindServersHidden,
		Message: "the API servers cannot be checked: " + apierror.Message(err),
	}
	class := apierror.Classify(err)
	if class == apierror.Unreachable {
		finding.Kind = kindUnreachable
		finding.Message = "no API server answers: " + apierror.Message(err)
	}
	mayLackKey := class == apierror.Unreachable || class == apierror.Unreadable
	if mayLackKey && r.state.begun() && r.state.Released >= writingFile && !r.deployed {
		finding.Remedy.Action = fmt.Sprintf("If the servers are down for want of a key, give them %s, which has every key",
			r.files.firstArchivePath(r.state))
	}
	return finding
}

func (r *rotation) unseen(kind verdict.Kind, state apiservers.State) verdict.Finding {
	finding := verdict.Finding{Verdict: verdict.Unknown, Kind: kind, Message: "a rotation has to see every API server: " + state.Gap}
	if !r.sawAll { // Otherwise the way to the servers is known to be right, and one of them is restarting.
		finding.Remedy.Action = state.GapRemedy()
	}
	return finding
}

func (r *rotation) judgeFlags(f *facts) {
	for _, finding := range assurance.MissingEncryptionFlag(r.seen) {
		if finding.Verdict == verdict.Unknown { // An old server looks the same while it starts.
			f.doubts = append(f.doubts, finding)
		} else {
			f.obstacles = append(f.obstacles, finding)
		}
	}
}

func (r *rotation) judgeFiles(f *facts) {
	if r.state.Deploying != originalFile {
		r.state.Sightings = r.state.Sightings.afterDeploy(r.seen.Servers, r.state.Deploying, r.awaited != originalFile)
	}
	for _, seen := range r.seen.Servers {
		file := r.fileOf(seen)
		if file == foreignFile {
			f.obstacles = append(f.obstacles, r.otherFile(seen.Name()))
		}
		f.servers = append(f.servers, server{
			name:          seen.Name(),
			file:          file,
			reloads:       seen.ReloadsItself,
			cannotDecrypt: seen.FailedToDecrypt(),
		})
		r.state.Released = max(r.state.Released, file)
	}
	r.state.Released = max(r.state.Released, f.onDisk)
}

func (r *rotation) fileOf(server apiservers.Server) fileIndex {
	file := r.fileWithHash(server.ConfigHash)
	if server.ConfigHash == "" {
		sighted := r.state.Sightings.fileOf(server)
		if sighted == unknownFile && !r.state.begun() { // checkFirstFile has to show that this is the servers' file.
			sighted = originalFile
		}
		file = r.parsed.withoutHash(sighted, r.state.Released, r.writtenWithPresentFile(server))
	}
	start := r.state.start()
	switch {
	case file == foreignFile:
	case r.state.aborting() && start > originalFile: // The final file was never released, so any server can take the last.
		return max(file, readingFile)
	// Only a hash shows a key that is there for reading. Without one, the original is deployed before such a key writes.
	case file >= originalFile && start == writingFile:
		return writingFile
	}
	return file
}

func (r *rotation) fileWithHash(hash string) fileIndex {
	if at := r.parsed.withHash(hash); at != foreignFile {
		return max(at, r.state.start())
	}
	if r.state.aborting() {
		original, err := keyfile.Parse(r.state.Abandoned.Original)
		if err == nil && original.HasHash(hash) {
			return unknownFile
		}
	}
	return foreignFile
}

// writtenWithPresentFile counts from the first scrape after a reload, since the counters go on through one.
func (r *rotation) writtenWithPresentFile(server apiservers.Server) []keyconfig.Key {
	if server.Reloads == 0 {
		return server.KeysWritten()
	}
	present := load{process: processID(server), reloads: server.Reloads}
	if _, found := r.firstScrapes[present]; !found {
		r.firstScrapes[present] = server.Metrics
	}
	return server.KeysWrittenSince(r.firstScrapes[present])
}

// otherFile cannot be waived: that file may have a key which no archive would keep.
func (r *rotation) otherFile(server string) verdict.Finding {
	finding := verdict.Finding{
		Verdict: verdict.Unsafe,
		Kind:    kindOtherFile,
		Message: fmt.Sprintf("%s has loaded another file than %s", server, r.files.path),
		Remedy: verdict.Remedy{
			Action: "Rotate the very file that every API server runs, with its line ends and encoding, or name this one with --to",
		},
	}
	if r.state.begun() {
		finding.Message = server + " has loaded a file that is not of this rotation"
		finding.Remedy.Action = fmt.Sprintf("If nothing is stored under a key of that file alone, give it %s. %s", r.files.path, r.howToGiveUp())
	}
	return finding
}

// takeRoll updates the roster, and has a doubt for each server on it that is not running.
func (r *rotation) takeRoll(view view, f *facts) error {
	r.state.Servers = r.state.Servers.updated(view.members, view.State, r.ForgetServers)
	if !r.underway {
		if err := r.state.Servers.checkForget(r.ForgetServers, view.State); err != nil {
			return verdict.InputError{Err: err}
		}
	}
	missing := r.state.Servers.missing(view.State)
	for _, name := range missing {
		f.doubts = append(f.doubts, serverMissing(name))
	}
	if len(missing) == 0 && view.Gap == "" {
		r.sawAll = true
	}
	return nil
}
