package keyfile

import (
	"cmp"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"sigs.k8s.io/yaml"

	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// kube-apiserver limits how keys can be laid out in rules. A KMS provider can be in only one rule, a wildcard too, and
// nothing may follow a wildcard that covers it. But a named resource can be in several rules, whose keys are joined.

// ErrKMSInTwoRules says that no file can give each resource the keys that it needs.
var ErrKMSInTwoRules = errors.New("one KMS provider would have to be in two rules, which kube-apiserver refuses")

// rule is some entries that have the same keys.
type rule struct {
	entries []schema.GroupResource
	keys    []provider
	// hasWriter means that an earlier rule has given the entries their write key.
	hasWriter bool
}

// compose writes a file in which each entry has the given keys. comment is its first line.
func compose(comment string, entries []schema.GroupResource, keysOf func(schema.GroupResource) []provider) ([]byte, error) {
	rules := groupEntries(entries, keysOf)
	slices.SortStableFunc(rules, func(a, b rule) int {
		return cmp.Or(cmp.Compare(a.widest(), b.widest()), cmp.Compare(a.narrowest(), b.narrowest()))
	})
	named := slices.DeleteFunc(slices.Clone(rules), func(r rule) bool { return r.widest() != oneResource })
	config := apiserverv1.EncryptionConfiguration{
		TypeMeta: metav1.TypeMeta{APIVersion: apiserverv1.SchemeGroupVersion.String(), Kind: "EncryptionConfiguration"},
	}
	for _, one := range slices.Concat(shareKMS(named), rules[len(named):]) {
		config.Resources = append(config.Resources, one.external())
	}
	text, err := yaml.Marshal(config)
	if err != nil {
		return nil, err
	}
	text = append([]byte("# "+comment+"\n"), text...)
	if _, err := Parse(text); err != nil {
		if slices.ContainsFunc(rules, rule.hasKMS) {
			return nil, ErrKMSInTwoRules
		}
		return nil, err
	}
	return text, nil
}

// width is how much an entry covers.
type width int

const (
	oneResource width = iota
	oneGroup
	everything
)

func widthOf(entry schema.GroupResource) width {
	switch {
	case entry.Group == "*":
		return everything
	case entry.Resource == "*":
		return oneGroup
	}
	return oneResource
}

func byWidth(a, b schema.GroupResource) int { return cmp.Compare(widthOf(a), widthOf(b)) }

func (r rule) widest() width { return widthOf(slices.MaxFunc(r.entries, byWidth)) }

func (r rule) narrowest() width { return widthOf(slices.MinFunc(r.entries, byWidth)) }

func (r rule) hasKMS() bool { return slices.ContainsFunc(r.keys, provider.isKMS) }

// groupEntries puts entries with the same keys together, and leaves out those that get theirs from a wildcard.
func groupEntries(entries []schema.GroupResource, keysOf func(schema.GroupResource) []provider) (rules []rule) {
	for _, entry := range entries {
		keys := keysOf(entry)
		if slices.EqualFunc(keys, inherited(entry, entries, keysOf), provider.same) {
			continue
		}
		at := slices.IndexFunc(rules, func(r rule) bool {
			// Only a KMS provider forces entries of different widths into one rule.
			return slices.EqualFunc(r.keys, keys, provider.same) && (r.hasKMS() || r.widest() == widthOf(entry))
		})
		if at < 0 {
			at = len(rules)
			rules = append(rules, rule{keys: keys})
		}
		rules[at].entries = append(rules[at].entries, entry)
	}
	return rules
}

// inherited returns the keys that an entry would have if the file did not name it.
func inherited(entry schema.GroupResource, entries []schema.GroupResource, keysOf func(schema.GroupResource) []provider) []provider {
	for _, wider := range []schema.GroupResource{{Group: entry.Group, Resource: "*"}, {Group: "*", Resource: "*"}} {
		if wider != entry && slices.Contains(entries, wider) {
			return keysOf(wider)
		}
	}
	return []provider{{Key: keyconfig.Plaintext()}}
}

// shareKMS gives a KMS provider that several rules need a rule of its own, after those that have their write keys.
func shareKMS(pending []rule) (rules []rule) {
	for len(pending) > 0 {
		for i, one := range pending {
			own := slices.IndexFunc(one.keys, func(key provider) bool { return key.isKMS() && len(holdersOf(key, pending)) > 1 })
			if own < 0 {
				own = len(one.keys)
			}
			if own > 0 {
				rules = append(rules, rule{entries: one.entries, keys: one.keys[:own]})
				pending[i] = rule{entries: one.entries, keys: one.keys[own:], hasWriter: true}
			}
		}
		pending = slices.DeleteFunc(pending, func(r rule) bool { return len(r.keys) == 0 })
		next := slices.IndexFunc(pending, func(r rule) bool { return canComeNext(r.keys[0], pending) })
		if next < 0 { // Two rules each read what the other writes. Validation refuses what is left.
			return append(rules, pending...)
		}
		shared := rule{keys: []provider{pending[next].keys[0]}}
		for _, i := range holdersOf(shared.keys[0], pending) {
			shared.entries = append(shared.entries, pending[i].entries...)
			pending[i].keys = slices.DeleteFunc(slices.Clone(pending[i].keys), shared.keys[0].same)
			pending[i].hasWriter = true
		}
		rules = append(rules, shared)
		pending = slices.DeleteFunc(pending, func(r rule) bool { return len(r.keys) == 0 })
	}
	return rules
}

func holdersOf(key provider, rules []rule) (indexes []int) {
	for i, r := range rules {
		if key.in(r.keys) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// canComeNext reports whether a key would become the write key only where it is meant to.
func canComeNext(key provider, pending []rule) bool {
	return !slices.ContainsFunc(pending, func(r rule) bool { return key.in(r.keys) && !r.hasWriter && !r.keys[0].same(key) })
}

func (r rule) external() (out apiserverv1.ResourceConfiguration) {
	for _, entry := range r.entries {
		out.Resources = append(out.Resources, keyconfig.EntryName(entry))
	}
	for keys := r.keys; len(keys) > 0; {
		alike := 1
		for keys[0].Local() && alike < len(keys) && keys[alike].Provider == keys[0].Provider {
			alike++
		}
		out.Providers = append(out.Providers, externalProvider(keys[:alike]))
		keys = keys[alike:]
	}
	return out
}

// externalProvider takes keys of one cipher, or else a single one.
func externalProvider(providers []provider) apiserverv1.ProviderConfiguration {
	var keys []apiserverv1.Key
	for _, one := range providers {
		keys = append(keys, apiserverv1.Key{Name: one.Name, Secret: one.secret})
	}
	switch providers[0].Provider {
	case keyconfig.AESCBC:
		return apiserverv1.ProviderConfiguration{AESCBC: &apiserverv1.AESConfiguration{Keys: keys}}
	case keyconfig.AESGCM:
		return apiserverv1.ProviderConfiguration{AESGCM: &apiserverv1.AESConfiguration{Keys: keys}}
	case keyconfig.Secretbox:
		return apiserverv1.ProviderConfiguration{Secretbox: &apiserverv1.SecretboxConfiguration{Keys: keys}}
	case keyconfig.KMS:
		return apiserverv1.ProviderConfiguration{KMS: providers[0].kms}
	}
	return apiserverv1.ProviderConfiguration{Identity: &apiserverv1.IdentityConfiguration{}}
}
