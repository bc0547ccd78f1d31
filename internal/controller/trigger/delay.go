package trigger

import (
	"time"

	"github.com/svm-controller/svm-controller/internal/controller/derived"
)

// noteChange starts a resource's delay, unless it was started for this storage version already.
func (p *planner) noteChange(resource, to string) {
	digest := derived.Digest(resource)
	if p.record.Changed[digest].To != to {
		p.record.Changed[digest] = change{To: to, At: p.now.Add(time.Second - 1).Unix()}
	}
}

// noticeDelays keeps a stale CRD's entry even after its delay, since it would otherwise be taken for a new change.
func (p *planner) noticeDelays() {
	kept := map[string]change{}
	for _, resource := range p.known() {
		crd := p.crds[resource]
		if crd.stale {
			p.noteChange(resource, crd.storageVersion)
		}
		needed := crd.stale || !p.isCRD(resource) && p.delayed(resource)
		if digest := derived.Digest(resource); needed && p.options.Delay > 0 {
			kept[digest] = p.record.Changed[digest]
		}
	}
	p.record.Changed = kept
}

// delayed holds back every cause, since any write would store an object in the new version.
func (p *planner) delayed(resource string) bool {
	if len(p.record.Changed) == 0 || p.options.Delay == 0 {
		return false
	}
	last, changed := p.record.Changed[derived.Digest(resource)]
	return changed && !p.due(time.Unix(last.At, 0).Add(p.options.Delay))
}
