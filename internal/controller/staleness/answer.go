package staleness

import (
	"slices"
	"time"

	"github.com/svm-controller/svm-controller/internal/assurance"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// State says whether objects are stored under an old key, or in an old version.
// Its values are stored in the record, and are labels of a metric. They describe storage, and allow or forbid no step.
type State string

// The states.
const (
	Current State = "Current"
	Stale   State = "Stale"
	Unknown State = "Unknown"
)

// maxOld bounds the series of one resource.
const maxOld = 5

// Answer is what is known of one resource's keys, or of its versions.
type Answer struct {
	State State `json:"state"`
	// Assurance is set if the State is Current.
	Assurance svmv1.Assurance `json:"assurance,omitempty"`
	AsOf      time.Time       `json:"asOf"`
	// Target is the write key or the storage version, if that is known. Old has the others that objects were last seen in.
	Target string   `json:"target,omitempty"`
	Old    []string `json:"old,omitempty"`
	// Proved is when a migration or a count last set the answer.
	Proved time.Time `json:"proved,omitzero"`
}

type keyAnswer struct {
	Answer
	// Servers is what the API servers must stay on for the answer to hold.
	Servers assurance.Fingerprint `json:"servers"`
	// Encrypted means that the resource is seen to have a rule, or may have.
	Encrypted bool `json:"encrypted,omitempty"`
	// InUse outlasts the times in which the write key is not known.
	InUse KeyInUse `json:"inUse,omitzero"`
}

// KeyInUse is the last write key that was seen, and when it was first seen. It may have been in use for longer.
type KeyInUse struct {
	Key   keyconfig.Key `json:"key"`
	Since time.Time     `json:"since"`
}

// after takes in the key that is seen to write, which is zero if none is.
func (u KeyInUse) after(key keyconfig.Key, now time.Time) KeyInUse {
	switch {
	case key == keyconfig.Key{}:
	case !key.MayBe(u.Key) || u.Since.IsZero():
		return KeyInUse{Key: key, Since: now}
	case key.Provider != "": // The counters may have given only its name before.
		u.Key = key
	}
	return u
}

type versionAnswer struct {
	Answer
	// Hash is the storageVersionHash that the answer is about.
	Hash string `json:"hash"`
}

// predates reports whether a poll that began at this time is sure to be newer than the proof, whose time may be rounded down.
func (a Answer) predates(poll time.Time) bool { return poll.After(a.Proved.Add(time.Second)) }

// bounded sorts names, and keeps at most maxOld distinct ones.
func bounded(names []string) []string {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	return names[:min(len(names), maxOld)]
}
