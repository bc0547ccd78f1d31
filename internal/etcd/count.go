package etcd

import (
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"

	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// Target is the form that a resource's objects should be in.
type Target struct {
	// Key is zero if any key will do.
	Key keyconfig.Key
	// VersionHash is the storageVersionHash, or empty if that is not known.
	VersionHash string
	// SingleVersion is true of the core group, where even an encrypted value can only be v1.
	SingleVersion bool
}

// Excludes reports whether objects in a form are certainly stale.
func (t Target) Excludes(form Form) bool {
	otherKey := form.Proof != Ambiguous && !form.Key.MayBe(t.Key)
	return form.Proof == WrongSecret || otherKey || t.otherVersion(form)
}

func (t Target) otherVersion(form Form) bool {
	return t.versionsComparable(form) && VersionHash(schema.FromAPIVersionAndKind(form.APIVersion, form.Kind)) != t.VersionHash
}

func (t Target) versionsComparable(form Form) bool {
	return form.Kind != "" && t.VersionHash != ""
}

// Matches reports whether both the key and the version of a form are seen to be current.
func (t Target) Matches(form Form) bool {
	return !t.Excludes(form) && form.Proof != Ambiguous && t.versionSeen(form)
}

// versionSeen reports whether Excludes can tell a stale version in a form.
func (t Target) versionSeen(form Form) bool {
	canOnlyBeV1 := t.SingleVersion && form.Key != keyconfig.Plaintext()
	return t.versionsComparable(form) || canOnlyBeV1
}

// Count is how a resource's objects compare with a Target.
type Count struct {
	Objects int
	// Forms counts the objects whose form could be told.
	Forms map[Form]int
	// Stale objects are certainly not current. StaleObjects names those that could be singled out.
	Stale        int
	StaleObjects []string
	// MaxNamed, if not 0, limits StaleObjects.
	MaxNamed int
	// Undecided objects may be under another key, for the reason in Doubt.
	Undecided int
	Doubt     string
	// VersionUnseen counts the objects that are not stale as far as could be seen, but whose version could not be.
	VersionUnseen int
}

// Add counts one object. Forms must not be nil.
func (c *Count) Add(name string, form Form, target Target) {
	c.Objects++
	c.Forms[form]++
	switch {
	case target.Excludes(form):
		c.Stale++
		c.NameStale(name)
	case form.Proof == Ambiguous:
		c.Undecided++
		c.Doubt = fmt.Sprintf("%s begins with the name of %s, and with that of another key too. Only the secrets can tell them apart",
			name, form.Key)
	case form.Proof == Unrecognised:
		c.Undecided++
		c.Doubt = name + " is neither encrypted nor a Kubernetes object"
	case !target.versionSeen(form):
		c.VersionUnseen++
	}
}

// NameStale adds to StaleObjects, if there is room.
func (c *Count) NameStale(name string) {
	if c.MaxNamed == 0 || len(c.StaleObjects) < c.MaxNamed {
		c.StaleObjects = append(c.StaleObjects, name)
	}
}
