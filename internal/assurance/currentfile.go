package assurance

import (
	"fmt"
	"slices"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/safetext"
)

// AllHaveLoaded reports whether every API server shows the hash of a file.
func AllHaveLoaded(state apiservers.State, file *keyconfig.Config) bool {
	return len(state.Servers) > 0 && serversWith(state, file) == len(state.Servers)
}

// serversWith counts the servers that show the hash of one of the files, which may be nil.
func serversWith(state apiservers.State, files ...*keyconfig.Config) int {
	return countFunc(state.Servers, func(server apiservers.Server) bool {
		return server.ConfigHash != "" && slices.ContainsFunc(files, func(file *keyconfig.Config) bool {
			return file != nil && file.HasHash(server.ConfigHash)
		})
	})
}

// serversWithOther counts the servers that show the hash of none of the files, but of another.
func serversWithOther(state apiservers.State, files ...*keyconfig.Config) int {
	showingAHash := len(state.Servers) - serversWithHash(state, "")
	return showingAHash - serversWith(state, files...)
}

func (c FileChange) serversWithOtherFile() int { return serversWithOther(c.State, c.Next, c.Current) }

// secretsKnown reports whether the running file is shown to be the servers'.
func (c FileChange) secretsKnown() bool { return c.whySecretsUnknown() == "" }

// whySecretsUnknown lets a file count as the servers' only by their hash, or by decrypting what
// is stored. Another cluster's file can have the same names for other secrets.
func (c FileChange) whySecretsUnknown() string {
	switch {
	case c.Current == nil && c.Running() != nil:
		return ""
	case c.Current == nil:
		return "there is no current file"
	case c.serversWithOtherFile() > 0:
		return fmt.Sprintf("%d of %d API servers have loaded another file than the current one (%s)",
			c.serversWithOtherFile(), len(c.State.Servers), keyconfig.ShortHash(c.Current.Hash))
	case c.shownByHash(), c.CurrentTrusted:
		return ""
	case c.StoredByCurrent == nil:
		return "no hash shows that the current file is the one that the API servers have loaded"
	}
	if why := c.whyCountersDenyCurrent(); why != "" {
		return why
	}
	return c.whyStoredValuesDenyCurrent()
}

func (c FileChange) shownByHash() bool {
	return len(c.State.Servers) > 0 && serversWith(c.State, c.Next, c.Current) == len(c.State.Servers)
}

// MustTryCurrent reports whether only StoredByCurrent can show that Current is the servers' file.
func (c FileChange) MustTryCurrent() bool {
	return c.Current != nil && !c.CurrentTrusted && !c.shownByHash() && c.serversWithOtherFile() == 0
}

// whyCountersDenyCurrent looks for a server that has written under a key which neither file writes with.
func (c FileChange) whyCountersDenyCurrent() string {
	for _, server := range c.State.Servers {
		if server.ConfigHash != "" || server.Reloads > 0 {
			continue
		}
		if key, found := keyconfig.ForeignKey(withoutIDs(server.KeysWritten()), c.Current, c.Next); found {
			return fmt.Sprintf("%s writes under %s, which the current file does not", server.Name(), key)
		}
	}
	return ""
}

func (c FileChange) whyStoredValuesDenyCurrent() string {
	decrypted := false
	for _, set := range c.StoredByCurrent.Sets {
		switch set.State {
		case etcd.MissingKey, etcd.WrongKey:
			return fmt.Sprintf("the current file does not read %s of %s under %s", safetext.Counted(set.Objects, "value"), set.Name(), set.Key)
		case etcd.NotTried:
			return fmt.Sprintf("the current file could not be tried on %s under %s", set.Name(), set.Key)
		case etcd.Readable:
			decrypted = decrypted || set.Key != keyconfig.Plaintext()
		default:
		}
	}
	// A file that encrypts nothing has no value to show for itself, and no key that a stored value needs.
	if len(c.Current.WriteKeys()) > 0 && !decrypted {
		return "nothing is stored under a key of the current file"
	}
	return ""
}
