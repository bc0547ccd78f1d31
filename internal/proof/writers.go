package proof

import (
	"maps"
	"slices"

	"github.com/svm-controller/svm-controller/internal/apiservers"
)

// judgeServers objects unless all live servers were seen, unchanged, from the first survey to the last.
func (r *Report) judgeServers(first, last *apiservers.Survey) {
	r.APIServers = len(last.Servers)
	before, after := newMark(first, Target{}), newMark(last, Target{})
	switch moved := before.movedTo(after); {
	case last.Gap != "":
		r.objectf(Unknown, "the API servers could not be checked: %s", last.Gap)
	case moved != "":
		r.objectf(Unknown, "during the count, %s", moved)
	case first.Blind || before.processesChanged(after):
		r.objectf(Unknown, "during the count, an API server started or stopped")
	}
}

// judgeWriters objects if a server's next write may be under an old key. It cannot write
// to find out, so it goes by the loaded file and by what each server has written.
func (r *Report) judgeWriters(j *Judgement, s Subject, first, last *apiservers.Survey) {
	want := withCurrentID(s.Expect.key(), last)
	var shown, contrary int
	for _, server := range last.Servers {
		switch writerOf(server, s, want, first, last) {
		case writesOther:
			j.objectf(Unsafe, "%s does not write %s", server.Name(), s.wanted())
			return
		case writesWanted:
			shown++
		case wroteOther:
			contrary++
		case silent:
		}
	}
	switch {
	case shown == len(last.Servers) || shown > 0 && last.SameKeys():
	case last.SameKeys() && contrary == 0:
		if last.Encryption().Configured {
			r.warnf("No write under %s has been seen since the API servers started, so make sure that it is first in their configuration.", s.wanted())
		}
	default:
		j.objectf(Unknown, "only %d of %d API servers can be shown to write %s without a write; kubectl svm migrate checks each of them",
			shown, len(last.Servers), s.wanted())
	}
}

// writer is what one server's metrics say about its write key.
type writer int

const (
	silent       writer = iota
	writesWanted        // it has loaded the expected file, or written the key
	wroteOther          // it has written only other keys, but may have reloaded since
	writesOther
)

func writerOf(server apiservers.Server, s Subject, want apiservers.Key, first, last *apiservers.Survey) writer {
	if want.IDHash != "" && !slices.Contains(slices.Collect(maps.Values(server.KeyIDs())), want.IDHash) {
		return writesOther
	}
	want.IDHash = "" // An ID changes without a reload, so earlier writes say nothing about it.
	if server.ConfigHash != "" && server.ConfigHash == s.Expect.hash() {
		return writesWanted
	}
	since := server.Signals
	if i := slices.IndexFunc(first.Servers, func(earlier apiservers.Server) bool { return earlier.Conn == server.Conn }); i >= 0 {
		since = first.Servers[i].Signals
	}
	underLately, otherLately := writes(server, s, want, since)
	under, other := writes(server, s, want, apiservers.Signals{})
	switch {
	case !server.Pooled() && (otherLately || other && server.Reloads == 0):
		return writesOther
	case underLately || under && reloadedAlike(server, last):
		return writesWanted
	case !server.Configured() && want == apiservers.Plaintext():
		return writesWanted
	case other:
		return wroteOther
	}
	return silent
}

func writes(server apiservers.Server, s Subject, want apiservers.Key, since apiservers.Signals) (under, other bool) {
	for key := range server.Usage(apiservers.Writes, s.Resource, since) {
		under, other = under || key.MayBe(want), other || !key.MayBe(want)
	}
	return under, other
}

// reloadedAlike is false if a reload may have taken this server away from the others since it wrote.
func reloadedAlike(server apiservers.Server, survey *apiservers.Survey) bool {
	return server.Reloads == 0 || survey.SameKeys() ||
		!slices.ContainsFunc(survey.Servers, func(peer apiservers.Server) bool { return peer.ConfigHash != "" || peer.Reloads != server.Reloads })
}
