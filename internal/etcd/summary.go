package etcd

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// State says whether a stored value can be read. The words are part of the plugin's output.
type State string

// The states.
const (
	// Readable is decrypted, if need be, and decoded.
	Readable State = "Readable"
	// NotTried is encrypted, with no secret or KMS plugin at hand.
	NotTried State = "NotTried"
	// MissingKey is under a key that its resource's rule lacks. That can be identity.
	MissingKey State = "MissingKey"
	// WrongKey is not decrypted by the key of its name.
	WrongKey State = "WrongKey"
	// Damaged is not an object.
	Damaged State = "Damaged"
	// RemovedVersion is in a built-in version that k8s.io/api no longer has.
	RemovedVersion State = "RemovedVersion"
	// VersionNotInCRD is a custom resource in a version that its CRD lacks.
	VersionNotInCRD State = "VersionNotInCRD"
	// Abandoned belongs to no built-in resource and no CRD, so that kube-apiserver never reads it.
	Abandoned State = "Abandoned"
)

// IdentityLeases begins the path of each API server's Lease.
const IdentityLeases = "leases/kube-system/apiserver-"

// Summary is everything that a Source holds.
type Summary struct {
	// Prefix is the Source's.
	Prefix string
	Sets   []ValueSet
	// Earlier counts the replaced and deleted revisions of a History, by resource and key. None is decrypted.
	Earlier []ValueSet
	// Resources are the built-in ones, those that a CRD defines, and any other that has values.
	Resources []schema.GroupResource
	// Servers is how many API servers have left a sign of life, which can be an hour old.
	Servers int
}

// Class is what the values of a ValueSet have in common.
type Class struct {
	// Resource is the one whose rule applies.
	Resource schema.GroupResource
	// Records names the directory, if these are the API server's own records, which have no Resource.
	Records string
	Key     keyconfig.Key
	// KeyID is a KMS v2 plugin's.
	KeyID string
	// APIVersion is known for a value that was decrypted.
	APIVersion string
	State      State
	// Exposed is plaintext of a resource that the file encrypts.
	Exposed bool
	// Undecryptable means that no key of any file decrypts the values, whatever its rule, place or name.
	Undecryptable bool
	// Found is where the key is of values that a server with the file cannot decrypt.
	Found Found
	// Contested values are readable only while their aescbc secret comes before another of its name.
	Contested bool
}

// Spare is another file in which to look for a missing key.
type Spare struct {
	Name string
	File *keyconfig.Config
}

// Found is a key that decrypts some values, or that could not be tried on them.
type Found struct {
	// In names the Spare. It is empty for the file itself.
	In         string
	SecretHash string
	Untried    bool
}

// Name returns the resource as kubectl takes it, or else the directory.
func (c Class) Name() string {
	if c.Resource.Group == unknownGroup {
		return c.Resource.Resource
	}
	return cmp.Or(c.Records, c.Resource.String())
}

// ValueSet counts the values of one class.
type ValueSet struct {
	Class
	Objects int
	// Newest is the revision of the last one written.
	Newest int64
	// Paths are the etcd keys, unless there is nothing to say about the values.
	Paths []string
}

// Summarize reads every value as a server with the file would. Without a file, it decrypts nothing.
func Summarize(ctx context.Context, source Source, file *keyconfig.Config, spares ...Spare) (Summary, error) {
	survey, err := newSurvey(file, spares, source.Prefix())
	if err != nil {
		return Summary{}, err
	}
	summary, err := survey.count(ctx, source)
	// A CRD can come after its objects. Only a second pass can name those that do not fit it, and it is seldom needed.
	survey.crds.complete = true
	if err == nil && slices.ContainsFunc(summary.Sets, survey.crds.contradict) {
		return survey.count(ctx, source)
	}
	return summary, err
}

func (s *survey) count(ctx context.Context, source Source) (Summary, error) {
	latest, earlier := tally{}, tally{}
	var identities, addresses int
	each := func(value Value) {
		switch {
		case !strings.Contains(value.Path, "/"): // Such as kine's health key.
			return
		case strings.HasPrefix(value.Path, IdentityLeases):
			identities++
		case strings.HasPrefix(value.Path, "masterleases/"): // Servers that share a hostname share an identity.
			addresses++
		}
		latest.add(s.classOf(ctx, value), value, s.Prefix)
	}
	var err error
	if history, hasHistory := source.(History); hasHistory {
		err = history.ScanHistory(ctx, each, func(value Value) { earlier.add(s.classByHeader(value), value, s.Prefix) })
	} else {
		err = source.Scan(ctx, "", each)
	}
	summary := Summary{
		Prefix:  s.Prefix,
		Sets:    sorted(withoutChanceNames(latest)),
		Earlier: sorted(withoutChanceNames(earlier)),
		Servers: max(identities, addresses),
	}
	summary.Resources = s.resources(summary.Sets)
	return summary, cmp.Or(err, ctx.Err())
}

type tally map[Class]*ValueSet

func (t tally) add(class Class, value Value, prefix string) {
	set := t[class]
	if set == nil {
		set = &ValueSet{Class: class}
		t[class] = set
	}
	set.Objects++
	set.Newest = max(set.Newest, value.Revision)
	if class.needsPaths() {
		set.Paths = append(set.Paths, prefix+value.Path)
	}
}

// needsPaths reports whether something is wrong with the values, so that the user has to know which they are.
func (c Class) needsPaths() bool {
	unreadable := c.State != Readable && c.State != NotTried
	return unreadable || c.Exposed || c.Contested
}

func (s *survey) resources(sets []ValueSet) []schema.GroupResource {
	resources := slices.Collect(maps.Values(s.layout))
	resources = append(resources, schema.ParseGroupResource("customresourcedefinitions.apiextensions.k8s.io"))
	for name := range s.crds.versions {
		resources = append(resources, schema.ParseGroupResource(name))
	}
	for _, set := range sets {
		resources = append(resources, set.Resource)
	}
	slices.SortFunc(resources, func(a, b schema.GroupResource) int { return cmp.Compare(a.String(), b.String()) })
	return slices.Compact(resources)
}

// withoutChanceNames corrects likeliestKey where it took the start of a ciphertext for more of a key's name:
// a guessed name that only one value has joins the shorter name that other values have.
func withoutChanceNames(sets map[Class]*ValueSet) map[Class]*ValueSet {
	// Shortest first, so that the result does not depend on the order of a map.
	byLength := func(a, b Class) int { return cmp.Compare(len(a.Key.Name), len(b.Key.Name)) }
	for _, class := range slices.SortedFunc(maps.Keys(sets), byLength) {
		rare := sets[class]
		guessed := class.State == NotTried || class.State == MissingKey
		if !guessed || rare.Objects > 1 {
			continue
		}
		if usual := setWithShorterName(sets, class); usual != nil {
			usual.Objects++
			usual.Newest = max(usual.Newest, rare.Newest)
			usual.Paths = append(usual.Paths, rare.Paths...)
			delete(sets, class)
		}
	}
	return sets
}

// setWithShorterName returns the set that differs from a class only in that its key's name ends at an earlier colon, or nil.
func setWithShorterName(sets map[Class]*ValueSet, class Class) *ValueSet {
	for strings.Contains(class.Key.Name, ":") {
		class.Key.Name = class.Key.Name[:strings.LastIndex(class.Key.Name, ":")]
		if set := sets[class]; set != nil {
			return set
		}
	}
	return nil
}

func sorted(byClass map[Class]*ValueSet) (sets []ValueSet) {
	for _, set := range byClass {
		slices.Sort(set.Paths)
		sets = append(sets, *set)
	}
	slices.SortFunc(sets, func(a, b ValueSet) int {
		return cmp.Or(
			cmp.Compare(a.Name(), b.Name()),
			keyconfig.Compare(a.Key, b.Key),
			cmp.Compare(a.APIVersion, b.APIVersion),
			cmp.Compare(a.State, b.State),
			slices.Compare(a.Paths, b.Paths),
		)
	})
	return sets
}
