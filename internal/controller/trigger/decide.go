package trigger

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/svm-controller/svm-controller/internal/controller/derived"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

const (
	// maxUnfinished keeps a key change from queueing thousands of migrations ahead of a user's own.
	maxUnfinished = 20
	// maxStarted bounds the record, however many resources keep failing.
	maxStarted = 1000
)

// plan is what to do: save the record first, then create and delete.
type plan struct {
	record record
	create []*svmv1.StorageVersionMigration
	delete []*svmv1.StorageVersionMigration
	// check has the resources whose keys are in question. If keysChanged, earlier checks no longer count.
	check       []string
	keysChanged bool
	// wakeAt is when a retry or a clean-up falls due, if ever.
	wakeAt time.Time
}

type planner struct {
	plan
	facts
	options *Options
}

// decide is a pure function.
func decide(previous record, seen facts, options *Options) plan {
	p := planner{plan: plan{record: previous.clone()}, facts: seen, options: options}
	p.noticeStorageVersions()
	p.noticeDelays()
	p.noticeGoneManagers()
	p.noticeInstall(previous.isNew())
	p.noticeEncryption()
	p.takeKeyChecks()
	for resource := range p.record.Started {
		p.review(resource)
	}
	p.admit()
	p.planCreates()
	p.planDeletes()
	return p.plan
}

func (p *planner) noticeStorageVersions() {
	for resource, hash := range p.builtins {
		last, known := p.record.StorageVersions[resource]
		switch {
		case resource == "events": // They expire by themselves, and a write would renew them.
		case known && last != hash:
			p.owe(resource, causeStorageVersion)
			p.noteChange(resource, hash)
		case !known && p.options.MigrateOnInstall:
			p.owe(resource, causeInstall)
		}
		p.record.StorageVersions[resource] = hash
	}
	// Discovery can list a new CRD before the informer does.
	maps.DeleteFunc(p.record.StorageVersions, func(resource, _ string) bool { return p.isCRD(resource) })
}

// noticeGoneManagers leaves an open attempt its progress and its backoff, since any migration relabels such entries.
func (p *planner) noticeGoneManagers() {
	for _, resource := range p.goneManagers {
		current, started := p.record.Started[resource]
		migration, finished := p.finished(current)
		succeeded := finished && migration.Status.Phase == svmv1.PhaseSucceeded
		switch {
		case !started || succeeded:
			p.owe(resource, causeManagedFields)
		case current.Cause == causeStoredVersions:
			current.Cause = causeManagedFields // A trim by someone else must not end it.
			p.record.Started[resource] = current
		}
	}
}

func (p *planner) noticeInstall(first bool) {
	if first && p.options.MigrateOnInstall {
		for resource := range p.crds {
			p.owe(resource, causeInstall)
		}
	}
}

// noticeEncryption queues a key check for every resource when the keys have changed, since the API does not say which
// resources are encrypted. That includes one that is not served just now.
func (p *planner) noticeEncryption() {
	if p.encryption == nil {
		return
	}
	next, changed := p.encryption.after(p.record.Encryption)
	p.record.Encryption = &next
	p.keysChanged = changed
	if changed {
		for _, resource := range p.known() {
			digest := derived.Digest(resource)
			p.record.Waiting[digest] = cmp.Or(p.record.Waiting[digest], causeKeyCheck) // Any other cause migrates it anyway.
		}
	}
	if changed || next.Disagreed {
		p.keyUsage = nil
	}
}

// takeKeyChecks applies the finished key checks. A resource that needs a new migration stays waiting, for admit.
func (p *planner) takeKeyChecks() {
	for resource, usage := range p.keyUsage {
		digest := derived.Digest(resource)
		if p.record.Waiting[digest] != causeKeyCheck {
			continue
		}
		current, started := p.record.Started[resource]
		migration, finished := p.finished(current)
		succeeded := finished && migration.Status.Phase == svmv1.PhaseSucceeded
		open := started && !succeeded
		acceptsKey := current.Key == svmv1.Encryption(usage.WriteKey) || current.Key == svmv1.Encryption{}
		switch {
		case open && acceptsKey:
			delete(p.record.Waiting, digest)
			if !usage.Current && current.Cause == causeStoredVersions {
				current.Cause = causeEncryption // A trim by someone else must not end it.
			}
			p.record.Started[resource] = current
		case open: // Its migration would wait for ever for a key that the servers do not write.
			p.shelve(resource, current)
		case usage.Current:
			delete(p.record.Waiting, digest)
		default:
			delete(p.record.Started, resource)
		}
	}
}

// owe queues a migration. It drops any attempt under way, whose success would say nothing about this change.
func (p *planner) owe(resource string, why cause) {
	delete(p.record.Started, resource)
	p.record.Waiting[derived.Digest(resource)] = why
}

// shelve turns an attempt back into waiting work. By its turn, the key may be another.
func (p *planner) shelve(resource string, current attempt) {
	if current.Cause == causeEncryption && current.Key != (svmv1.Encryption{}) {
		current.Cause = causeKeyCheck
	}
	p.owe(resource, current.Cause)
}

// review closes, retries or shelves a resource's attempt.
func (p *planner) review(resource string) {
	current := p.record.Started[resource]
	crd := p.crds[resource]
	migration, finished := p.finished(current)
	// A CRD's own status remembers old stored versions, so the record need not.
	selfEvident := current.Cause == causeStoredVersions
	nothingLeft := !crd.stale && (finished || migration == nil)
	switch {
	case finished && migration.Status.Phase == svmv1.PhaseSucceeded && !crd.stale:
		delete(p.record.Started, resource)
	case selfEvident && (!p.wanted(resource) || nothingLeft):
		delete(p.record.Started, resource)
	case !p.wanted(resource):
		p.shelve(resource, current)
	case !finished: // A running migration follows a moving storage version by itself.
		current.Target = crd.storageVersion
		p.record.Started[resource] = current
	case current.Target != crd.storageVersion, crd.allowsPruning != current.AllowsPruning:
		p.start(resource, attempt{Cause: current.Cause, Key: current.Key})
	// After a success, this wait also lets the CRD cache catch up with the trim.
	case p.due(finishedAt(migration).Add(p.options.backoff(current.Failures))):
		p.start(resource, attempt{Cause: current.Cause, Key: current.Key, Failures: current.Failures + 1})
	}
}

// admit starts waiting work up to the limits, and forgets that of deleted CRDs.
func (p *planner) admit() {
	unfinished := 0
	for _, current := range p.record.Started {
		if _, finished := p.finished(current); !finished {
			unfinished++
		}
	}
	stillWaiting := map[string]cause{}
	for _, resource := range p.known() {
		digest := derived.Digest(resource)
		why, waiting := p.record.Waiting[digest]
		next := attempt{Cause: why}
		ready := waiting
		if why == causeKeyCheck {
			usage, checked := p.keyUsage[resource]
			next = attempt{Cause: causeEncryption, Key: svmv1.Encryption(usage.WriteKey)}
			waiting = !usage.Current
			ready = checked && waiting
		}
		mayStart := p.mayStart(resource)
		stale := p.crds[resource].stale // Such a CRD does not wait for its turn.
		switch {
		case mayStart && ready && (stale || unfinished < maxUnfinished):
			p.start(resource, next)
			unfinished++
			waiting = false
		case mayStart && stale:
			p.start(resource, attempt{Cause: causeStoredVersions})
			unfinished++
		}
		if !waiting {
			continue
		}
		stillWaiting[digest] = why
		if why == causeKeyCheck && p.wanted(resource) && !p.serversDisagree() {
			p.check = append(p.check, resource)
		}
	}
	p.record.Waiting = stillWaiting
}

func (p *planner) mayStart(resource string) bool {
	_, started := p.record.Started[resource]
	return !started && p.wanted(resource) && len(p.record.Started) < maxStarted
}

func (p *planner) serversDisagree() bool {
	return p.record.Encryption != nil && p.record.Encryption.Disagreed
}

func (p *planner) start(resource string, next attempt) {
	next.Migration = migrationName(resource, p.nonce)
	next.Target = p.crds[resource].storageVersion
	next.AllowsPruning = p.crds[resource].allowsPruning
	p.record.Started[resource] = next
}

func (p *planner) planCreates() {
	for _, resource := range slices.SortedFunc(maps.Keys(p.record.Started), byUrgency) {
		if current := p.record.Started[resource]; p.migrations[current.Migration] == nil {
			p.create = append(p.create, newMigration(resource, current))
		}
	}
}

// planDeletes stops work that is no longer wanted, and removes what finished long ago.
// A TTL would not do: it could remove a verdict that the record has not taken in.
func (p *planner) planDeletes() {
	for _, name := range slices.Sorted(maps.Keys(p.migrations)) {
		migration := p.migrations[name]
		if p.record.Started[resourceOf(migration)].Migration == name {
			continue
		}
		if !migration.Status.Phase.Finished() || p.due(finishedAt(migration).Add(p.options.Retention)) {
			p.delete = append(p.delete, migration)
		}
	}
}

// due tells whether a time has come, and otherwise asks to be woken for it.
func (p *planner) due(at time.Time) bool {
	if at.After(p.now) && (p.wakeAt.IsZero() || at.Before(p.wakeAt)) {
		p.wakeAt = at
	}
	return !at.After(p.now)
}

func (p *planner) finished(current attempt) (*svmv1.StorageVersionMigration, bool) {
	migration := p.migrations[current.Migration]
	return migration, migration != nil && migration.Status.Phase.Finished()
}

func (p *planner) isCRD(resource string) bool {
	_, ok := p.crds[resource]
	return ok
}

// wanted tells whether a resource may and can be migrated now.
func (p *planner) wanted(resource string) bool {
	_, served := p.builtins[resource]
	if crd, ok := p.crds[resource]; ok {
		served = crd.served && !crd.optedOut
	}
	return served && p.options.selects(resource) && !p.delayed(resource)
}

func (p *planner) known() []string {
	resources := slices.AppendSeq(slices.Collect(maps.Keys(p.record.StorageVersions)), maps.Keys(p.crds))
	slices.SortFunc(resources, byUrgency)
	return resources
}

// byUrgency puts the core group, which has Secrets, first.
func byUrgency(a, b string) int {
	return cmp.Or(cmp.Compare(strings.Count(a, "."), strings.Count(b, ".")), cmp.Compare(a, b))
}
