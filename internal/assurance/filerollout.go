package assurance

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// While a file rolls out, some API servers have it and some do not. These rules see that each reads what the others write.

// unreadWrites is a key that one file writes some entries with, and another does not read.
type unreadWrites struct {
	keyconfig.LostKey
	entries []string
}

func (j *fileJudge) unreadWrites(writer, reader *keyconfig.Config) (found []unreadWrites) {
	for _, entry := range j.entries() {
		lost := keyconfig.LostKey{Key: writer.Readers(entry)[0], Loss: reader.LosesWritesOf(writer, entry)}
		if lost.Loss == "" || lost.Loss == keyconfig.OtherPlugin && j.decryptsUnder(entry, lost.Key) {
			continue
		}
		at := slices.IndexFunc(found, func(u unreadWrites) bool { return u.LostKey == lost })
		if at < 0 {
			at = len(found)
			found = append(found, unreadWrites{LostKey: lost})
		}
		found[at].entries = append(found[at].entries, keyconfig.EntryName(entry))
	}
	return found
}

// decryptsUnder reports whether Next has read a value of an entry under a key.
func (j *fileJudge) decryptsUnder(entry schema.GroupResource, key keyconfig.Key) bool {
	return slices.ContainsFunc(j.sets(), func(set etcd.ValueSet) bool {
		return set.State == etcd.Readable && set.Key.Is(key) && j.Next.EntryOf(set.Resource) == entry
	})
}

// readsWhatServersWrite guards the time between the verdict and the last server's change.
func (j *fileJudge) readsWhatServersWrite() {
	if j.Running() == nil {
		return
	}
	for _, unread := range j.unreadWrites(j.Running(), j.Next) {
		objectf := unsafef
		if unread.Loss == keyconfig.OtherPlugin {
			objectf = unknownf
		}
		j.object(objectf("the API servers write %s under %s, and the file %s",
			list(unread.entries), unread.Key, unread.Loss), remedy(unread.Key, unread.Loss))
	}
}

// readsWhatServersHaveWritten does the same by their counters, where no hash shows their file.
// Servers that have loaded one file vouch for each other.
func (j *fileJudge) readsWhatServersHaveWritten() {
	// The counters can always speak against the current file. Without one, they have to speak for the next.
	mustShow := j.Stored != nil && !j.secretsKnown() && j.State.Gap == ""
	// Counters from before a reload vouch for nothing.
	shown := func(s apiservers.Server) bool { return s.Reloads == 0 && len(s.KeysWritten()) > 0 }
	for _, server := range j.State.Servers {
		key, unread := j.unreadWriteOf(server)
		switch {
		case !mustShow && server.ConfigHash != "":
		case shown(server) && unread:
			j.object(unsafef("%s writes under %s, and the file lacks that key", server.Name(), key), keepKey(key))
		case shown(server), !mustShow:
		case !peerVouches(j.State, server, shown):
			j.object(unknownf("%s has not shown which key it writes since it last loaded its file", server.Name()), giveCurrent)
		}
	}
}

// peerVouches reports whether something is shown for a server that has loaded the same file as this one.
func peerVouches(state apiservers.State, server apiservers.Server, shown func(apiservers.Server) bool) bool {
	return server.ConfigHash != "" && slices.ContainsFunc(state.Servers, func(peer apiservers.Server) bool {
		return peer.ConfigHash == server.ConfigHash && shown(peer)
	})
}

func (j *fileJudge) serversReadWhatItWrites() {
	servers := j.apiServers()
	if j.Running() != nil {
		for _, unread := range j.unreadWrites(j.Next, j.Running()) {
			reason := fmt.Sprintf("the file writes %s under %s, and the current one %s", list(unread.entries), unread.Key, unread.Loss)
			advice := fmt.Sprintf("A stage was skipped: first deploy a file that has %s only for reading, "+
				"after the provider and key that write now", unread.Key)
			if unread.Loss != keyconfig.NoKey && unread.Loss != keyconfig.NoRule {
				advice = remedy(unread.Key, unread.Loss)
			}
			switch {
			case servers == 1:
				j.warnf("There is no way back: %s. With a second API server, this would not be safe.", reason)
			case servers == 0 || unread.Loss == keyconfig.OtherPlugin:
				j.object(unknownf("%s, which matters if there are several API servers", reason), advice)
			default:
				j.object(unsafef("%s, so while it rolls out, one of the %d API servers writes what another cannot read", reason, servers), advice)
			}
		}
	}
	if j.Stored == nil || j.secretsKnown() || servers == 1 || j.Restore {
		return
	}
	// Without their file, only a stored value shows that the servers have a key.
	for _, entry := range j.entries() {
		if key := j.Next.Readers(entry)[0]; !j.decryptsUnder(entry, key) {
			j.object(unknownf("the file writes %s under %s, "+
				"and nothing stored shows that the other API servers can read that while it rolls out",
				keyconfig.EntryName(entry), key), giveCurrent+". Before a restore, ask kubectl svm inspect --snapshot instead")
		}
	}
}
