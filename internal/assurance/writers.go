package assurance

import (
	"maps"
	"slices"

	"github.com/svm-controller/svm-controller/internal/apiservers"
	"github.com/svm-controller/svm-controller/internal/encryption"
)

// judgeWriters wants each server's next write to be under the expected key. It cannot
// write to find out, so it goes by the loaded file and by what each server has written.
func (in Inventory) judgeWriters(r *Report, j *Judgement, s Subject) {
	var shown, contrary int
	for _, server := range in.After.Servers {
		switch in.writerOf(server, s) {
		case writesOther:
			j.lowerf(Unsafe, "%s does not write %s", server.Name(), s.Expect)
			return
		case writesExpected:
			shown++
		case wroteOther:
			contrary++
		case wroteNothing:
		}
	}
	switch servers := len(in.After.Servers); {
	case shown == servers || shown > 0 && in.After.SameKeys():
	case in.After.SameKeys() && contrary == 0:
		if in.After.Encryption().Configured {
			r.warnf("No write under %s has been seen since the API servers started, so make sure that it is first in their configuration.", s.Expect)
		}
	default:
		j.lowerf(Unknown, "only %d of %d API servers can be shown to write %s without a write; kubectl svm migrate checks each of them", shown, servers, s.Expect)
	}
}

// writer is what one server's metrics say about its write key.
type writer int

const (
	wroteNothing   writer = iota
	writesExpected        // it has loaded the expected file, or written the key
	wroteOther            // it has written only other keys, but may have reloaded since
	writesOther
)

func (in Inventory) writerOf(server apiservers.Server, s Subject) writer {
	want := withCurrentID(s.Expect.Key(), in.After)
	if want.IDHash != "" && !slices.Contains(slices.Collect(maps.Values(server.KeyIDs())), want.IDHash) {
		return writesOther
	}
	want.IDHash = "" // An ID changes without a reload, so earlier writes say nothing about it.
	if server.ConfigHash != "" && server.ConfigHash == s.Expect.Hash() {
		return writesExpected
	}
	since := server.Metrics
	if i := slices.IndexFunc(in.Before.Servers, func(earlier apiservers.Server) bool { return earlier.SameProcess(server.Metrics) }); i >= 0 {
		since = in.Before.Servers[i].Metrics
	}
	underLately, otherLately := writes(server, s, want, since)
	under, other := writes(server, s, want, apiservers.Metrics{})
	switch {
	case !server.SharedCounters() && (otherLately || other && server.Reloads == 0):
		return writesOther
	case underLately || under && reloadedAlike(server, in.After):
		return writesExpected
	case !server.Configured() && want == encryption.Plaintext():
		return writesExpected
	case other:
		return wroteOther
	}
	return wroteNothing
}

func writes(server apiservers.Server, s Subject, want encryption.Key, since apiservers.Metrics) (under, other bool) {
	for key := range server.Usage(apiservers.Writes, s.Resource, since) {
		under, other = under || key.MayBe(want), other || !key.MayBe(want)
	}
	return under, other
}

// reloadedAlike is false if a reload may have taken this server away from the others since it wrote.
func reloadedAlike(server apiservers.Server, state apiservers.State) bool {
	return server.Reloads == 0 || state.SameKeys() ||
		!slices.ContainsFunc(state.Servers, func(peer apiservers.Server) bool { return peer.ConfigHash != "" || peer.Reloads != server.Reloads })
}
