package assurance

import (
	"fmt"
	"slices"
	"strings"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

const checkEverything = "Use --encryption-config, with no resource named, to check all that a key covers."

// warnings say what a verdict is not about.
func (in Inventory) warnings() (warnings []string) {
	warnf := func(format string, args ...any) { warnings = append(warnings, fmt.Sprintf(format, args...)) }
	if in.File != nil && !in.After.NoMetrics {
		if other := serversWithOther(in.After, in.File); other > 0 {
			warnf("This file (%s) is not the one that %d of %d API servers have loaded. kubectl svm status shows their hashes.",
				keyconfig.ShortHash(in.File.Hash), other, len(in.After.Servers))
		}
	}
	if in.FromEtcd && slices.ContainsFunc(in.Resources, func(c Counted) bool { return c.Count.VersionUnseen > 0 && c.Expect.HasKey() }) {
		warnf("Encryption hides storage versions, so for encrypted objects this verdict is about keys only.")
	}
	for _, unserved := range in.Unserved {
		allOfEtcdRead := in.FromEtcd && in.ElsewhereErr == nil
		if allOfEtcdRead && unserved.Nearest == "" && !in.storedElsewhere(unserved.Entry) {
			warnf("The file names %s, which matches no API and nothing in etcd.", keyconfig.EntryName(unserved.Entry))
		}
	}
	for _, g := range in.uncheckedElsewhere() {
		warnf("Not covered by this verdict: %d other values in etcd are under %s, such as %s. %s",
			len(g.Keys), g.Form.Key, g.Keys[0], checkEverything)
	}
	others := slices.DeleteFunc(in.After.Encryption().Resources, func(name string) bool {
		return slices.ContainsFunc(in.Subjects, func(s Subject) bool { return slices.Contains(apiservers.Labels(s.Resource), name) })
	})
	switch {
	case in.FromEtcd || len(others) == 0:
	case !in.WholeFile:
		warnf("Not covered by this verdict: the API servers also encrypt %s. %s", strings.Join(others, ", "), checkEverything)
	case len(in.Unreachable) == 0:
		warnf("The API servers have also encrypted %s, which the API does not serve now. Only --etcd-servers can check what is left.",
			strings.Join(others, ", "))
	}
	return warnings
}

// uncheckedElsewhere returns, by key, the values under other keys that are outside a question about some resources.
func (in Inventory) uncheckedElsewhere() (groups []etcd.Group) {
	for _, group := range in.Elsewhere {
		key := group.Form.Key
		isNewKey := slices.ContainsFunc(in.Resources, func(c Counted) bool {
			want, _ := c.key()
			return key.Is(want)
		})
		if in.WholeFile || key == keyconfig.Plaintext() || isNewKey {
			continue
		}
		if at := slices.IndexFunc(groups, func(other etcd.Group) bool { return other.Form.Key == key }); at >= 0 {
			groups[at].Keys = append(groups[at].Keys, group.Keys...)
		} else {
			groups = append(groups, etcd.Group{Form: group.Form, Keys: slices.Clone(group.Keys)})
		}
	}
	return groups
}
