package assurance

import (
	"cmp"
	"fmt"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/safetext"
)

// Coverage is what a verdict rests on, for the record.
type Coverage struct {
	Servers          apiservers.State
	Counted, NotSeen []string
}

const (
	throughCounters = "read through the API, and told apart by the API servers' decryption counters"
	olderCopies     = "backups, and etcd's old revisions"
)

func (c *Coverage) countedf(format string, args ...any) {
	c.Counted = append(c.Counted, fmt.Sprintf(format, args...))
}

func (c *Coverage) missedf(format string, args ...any) {
	c.NotSeen = append(c.NotSeen, fmt.Sprintf(format, args...))
}

func (in Inventory) coverage() Coverage {
	coverage := Coverage{Servers: in.After, NotSeen: []string{olderCopies}}
	how := throughCounters
	if in.File != nil {
		coverage.countedf("against the EncryptionConfiguration %s", in.File.Hash)
	}
	if in.FromEtcd {
		how = "read in etcd"
	} else {
		coverage.NotSeen = append(coverage.NotSeen, in.Unreachable...)
		coverage.missedf("storage versions, and what etcd holds outside the served resources")
	}
	if err := cmp.Or(in.EtcdErr, in.ElsewhereErr); err != nil {
		coverage.missedf("all of etcd: %v", err)
	} else if in.FromEtcd && in.AboutKeys() {
		coverage.countedf("every other value, %s", how)
	}
	if !in.WholeFile {
		coverage.missedf("the resources that were not named")
	}
	for _, one := range in.Resources {
		if one.Err != nil {
			coverage.missedf("all of %s: %v", one.Resource, one.Err)
		} else if one.Count.Objects > 0 || !in.LeftOut(one.Subject) {
			coverage.countedf("%s of %s, %s", safetext.Counted(one.Count.Objects, "object"), one.Resource, how)
		}
		if one.Count.Undecided > 0 {
			coverage.missedf("the key of %s of %s", safetext.Counted(one.Count.Undecided, "object"), one.Resource)
		}
		if in.FromEtcd && one.Count.VersionUnseen > 0 {
			coverage.missedf("the stored version of %s of %s", safetext.Counted(one.Count.VersionUnseen, "object"), one.Resource)
		}
	}
	return coverage
}

func (c FileChange) coverage() Coverage {
	out := Coverage{Servers: c.State, NotSeen: append([]string{olderCopies}, c.Unreachable...)}
	out.countedf("against the EncryptionConfiguration %s", c.Next.Hash)
	if running := cmp.Or(c.Running(), &keyconfig.Config{}); running.Hash != "" {
		out.countedf("its secrets, compared with those of %s", running.Hash)
	}
	if c.Stored == nil {
		out.missedf("the stored ciphertext")
	} else {
		tried := 0
		for _, set := range c.Stored.Sets {
			if set.State == etcd.NotTried {
				out.missedf("%s of %s under %s, which could not be tried", safetext.Counted(set.Objects, "value"), set.Name(), set.Key)
			} else {
				tried += set.Objects
			}
		}
		out.countedf("%s, decrypted and decoded as a server with this file would", safetext.Counted(tried, "stored value"))
	}
	for _, count := range c.Counts {
		if why := cmp.Or(count.Unreadable, count.Doubt); why != "" {
			out.missedf("the keys of all of %s: %s", count.Resource, why)
		} else if count.Objects > 0 {
			out.countedf("%s of %s, %s", safetext.Counted(count.Objects, "object"), count.Resource, throughCounters)
		}
	}
	return out
}
