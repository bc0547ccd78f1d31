package assurance

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/safetext"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// Level says how much a migration proved.
type Level string

// The levels, from the weakest.
const (
	Assumed  Level = "Assumed"
	Agreed   Level = "Agreed"
	Verified Level = "Verified"
)

// Reaches reports whether a level is at least another. One that is not listed reaches none.
func (l Level) Reaches(least Level) bool {
	levels := []Level{Assumed, Agreed, Verified}
	return slices.Index(levels, l) >= max(slices.Index(levels, least), 0)
}

// The ways to count what is stored.
const (
	InEtcd     = "in etcd"
	ThroughAPI = "through the API servers' read counters"
)

// Migration is the evidence about a migration, gathered after its last write.
type Migration struct {
	Before Fingerprint
	After  Observation
	// Count is against After.Target(). CountedBy says how it was made, and is empty if it was not.
	Count     etcd.Count
	CountedBy string
	// NotCounted says what stood in the way of a count, or of a better one.
	NotCounted string
	// KeyInUse is the key that the counters show the migration's writes to have used, where no probe has found it.
	KeyInUse keyconfig.Key
	// Lists says whether the servers list the resource as etcd has it.
	Lists verdict.Finding
}

// Conclusion is what the evidence says about a migration.
type Conclusion struct {
	// Redo says why the work must start over. The other fields are then zero.
	Redo string
	// Stale counts the objects that are certainly not on the target. StaleObjects names those that could be singled out.
	Stale        int
	StaleObjects []string
	// Reason says what the Level rests on, and what was missing.
	Level     Level
	Reason    string
	Encrypted bool
	// Key is the key that the objects are under, or zero.
	Key keyconfig.Key
	// Doubt is what keeps the Level at Assumed. Passing means that it arose during the run, so that another run may end it.
	Doubt   verdict.Finding
	Passing bool
	// WriteKeyProof lets a later verify know the write key without a write.
	WriteKeyProof string
	// Servers is what the API servers must stay on for the verdict to hold.
	Servers Fingerprint
}

// Conclude judges a migration. Each level needs all that the one before it does.
func (m Migration) Conclude() Conclusion {
	if redo := cmp.Or(m.TargetMoved(), m.restartUnaccountedFor()); redo != "" {
		return Conclusion{Redo: redo}
	}
	key := cmp.Or(m.After.WriteKey(), m.KeyInUse)
	conclusion := Conclusion{
		Level:         Assumed,
		Stale:         m.Count.Stale,
		StaleObjects:  m.Count.StaleObjects,
		Encrypted:     m.After.Encrypted() || m.countedCiphertext() || key.Name != "",
		Key:           key,
		WriteKeyProof: m.After.WriteKeyProof(),
		Servers:       m.After.Fingerprint(),
	}
	conclusion.Doubt, conclusion.Passing = m.doubt()
	switch {
	case m.Count.Stale > 0:
		conclusion.Reason = fmt.Sprintf("%d of %d objects are not stored as expected, counted %s", m.Count.Stale, m.Count.Objects, m.CountedBy)
	case conclusion.Doubt.Verdict != verdict.Fine:
		conclusion.Reason = conclusion.Doubt.Message
	case m.whyNotVerified() != "":
		conclusion.Level = Agreed
		conclusion.Reason = m.describeAgreed(key)
	default:
		conclusion.Level = Verified
		conclusion.Reason = m.describeVerified()
	}
	return conclusion
}

func (m Migration) countedCiphertext() bool {
	for form := range m.Count.Forms {
		if form.Key != keyconfig.Plaintext() {
			return true
		}
	}
	return false
}

// TargetMoved says why the work must start over, whatever a count would show.
func (m Migration) TargetMoved() string {
	if len(m.Before.Processes) > 0 && m.After.State.NoMetrics {
		return "the API servers can no longer be checked, so a change of keys would go unseen"
	}
	return cmp.Or(m.Before.MovedTo(m.After.Fingerprint()), m.After.Disagreement())
}

// Restarted reports whether a restart has wiped the counters that would show a change of keys, so that the objects have to tell.
func (m Migration) Restarted() bool {
	return m.After.State.Encryption().Configured && m.Before.processesChanged(m.After.State)
}

func (m Migration) restartUnaccountedFor() string {
	if m.Restarted() && (m.Count.Stale > 0 || !m.everyKeySeen()) {
		return "an API server restarted, and not every object could be shown to be under the key that it writes now"
	}
	return ""
}

// doubt is Fine if every live server is known to have written the target throughout, and every object was listed.
func (m Migration) doubt() (_ verdict.Finding, passing bool) {
	o := m.After
	expect := o.Expect
	unverified := m.whyNotVerified() != ""
	mayHaveOtherVersion := expect == keyconfig.Expectation{} && o.StorageVersion == "" && !o.Target().SingleVersion
	// Encryption hides the version of a custom resource that no list showed, and a trim rests on that version.
	everyFormSeenInEtcd := m.CountedBy == InEtcd && !unverified && (m.Count.VersionUnseen == 0 || o.StorageVersion == "")
	servers := o.serversInDoubt()
	switch {
	case m.Lists.Kind == apiservers.KindCacheDiffers && !everyFormSeenInEtcd:
		return m.Lists, false
	case servers.Verdict != verdict.Fine:
		return servers, false
	case m.Lists.Verdict != verdict.Fine && !everyFormSeenInEtcd:
		return allowedByAssumed(m.Lists), false
	case expect.HasKey() && o.State.Encryption().SharedCounters && !m.everyKeySeen():
		return unchecked("their counters add all resources together, and "+m.whyNotVerified(), "Give --etcd-servers"), false
	case mayHaveOtherVersion && m.Before.processesChanged(o.State) && unverified:
		return unchecked("one of them restarted, and may have stored another version meanwhile", migrateAgain), true
	case !m.Before.Agreed && unverified:
		return unchecked("not all of them were seen when the migration began", migrateAgain), true
	}
	return verdict.Finding{Verdict: verdict.Fine}, false
}

const migrateAgain = "Migrate again once the API servers stay up"

// whyNotVerified says why the count does not show that nothing is stale.
func (m Migration) whyNotVerified() string {
	count := m.Count
	switch {
	case m.CountedBy == "":
		return cmp.Or(m.NotCounted, "nothing was counted afterwards, which takes spec.encryption.keyName or --etcd-servers")
	case count.Undecided > 0:
		return fmt.Sprintf("the key or version of %s could not be told: %s", safetext.Counted(count.Undecided, "object"), count.Doubt)
	case m.After.Target().Key == keyconfig.Key{} && count.Objects > 0:
		return "the write key is not known"
	case count.VersionUnseen > 0 && m.After.Expect == keyconfig.Expectation{}:
		return fmt.Sprintf("the stored version of %s could not be seen", safetext.Counted(count.VersionUnseen, "object"))
	}
	return ""
}

// everyKeySeen reports whether every object was held against a key.
func (m Migration) everyKeySeen() bool {
	return m.CountedBy != "" && m.Count.Undecided == 0 && m.After.Target().Key != keyconfig.Key{}
}

func (m Migration) describeAgreed(key keyconfig.Key) string {
	text := m.everyServer() + " kept one storage version and one write key throughout"
	switch {
	case key.Name != "":
		text = fmt.Sprintf("%s wrote %s throughout", m.everyServer(), key)
	case m.After.StorageVersion != "":
		text = fmt.Sprintf("%s stored %s throughout", m.everyServer(), m.After.StorageVersion)
	}
	if m.CountedBy == "" && m.NotCounted == "" { // Nobody asked for a count.
		return text
	}
	return text + "; " + m.whyNotVerified()
}

func (m Migration) describeVerified() string {
	form := m.After.Target().Key.String()
	switch key := m.After.Target().Key; {
	case key != keyconfig.Plaintext() && key != keyconfig.Key{}:
	case m.After.StorageVersion != "":
		form = m.After.StorageVersion
	case m.After.Expect.HasKey():
		form = keyconfig.Identity
	default:
		form = "one storage version"
	}
	text := fmt.Sprintf("%s %s %s, and nothing is stale, counted %s", m.everyServer(), m.verb("writes", "write"), form, m.CountedBy)
	if m.Count.VersionUnseen > 0 {
		text += "; the count shows keys, not storage versions"
	}
	if m.NotCounted != "" {
		text += "; " + m.NotCounted
	}
	return text
}

func (m Migration) everyServer() string {
	if servers := len(m.After.State.Servers); servers > 1 {
		return fmt.Sprintf("all %d API servers", servers)
	}
	return "the API server"
}

// verb picks the form that goes with everyServer.
func (m Migration) verb(singular, plural string) string {
	if len(m.After.State.Servers) > 1 {
		return plural
	}
	return singular
}
