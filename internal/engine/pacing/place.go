package pacing

import (
	"slices"
	"time"
)

const (
	// Work is slow after slowAfter, and after slowFactor times the flow's fastest write.
	// The factor keeps a server that is slow for every object from being sent more.
	slowAfter  = time.Second
	slowFactor = 8
	// slowCheckInterval is how often a flow that waits for a place looks for slow work.
	slowCheckInterval = slowAfter / 4
)

// place is a piece of work in flight. The pacer's mutex guards it.
type place struct {
	flow  *Flow
	began time.Time
	slow  bool
}

// Occupy begins the work that Acquire has admitted, and returns what to call in place of Release.
// Work that hangs, as on a webhook, gives up its place in the window, so that other objects go past it.
// It still counts against the ceiling.
func (f *Flow) Occupy() (release func()) {
	p := f.pacer
	work := &place{flow: f, began: p.clock.Now()}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.occupied = append(p.occupied, work)
	return func() {
		f.update(func(p *Pacer) {
			p.occupied = slices.DeleteFunc(p.occupied, func(other *place) bool { return other == work })
			if work.slow {
				p.slow--
			} else {
				f.addInFlight(-1)
			}
		})
	}
}

func (p *Pacer) setSlowWorkAside() {
	now := p.clock.Now()
	for _, work := range p.occupied {
		if !work.slow && now.Sub(work.began) >= max(slowAfter, slowFactor*work.flow.fastest) {
			work.slow = true
			work.flow.addInFlight(-1)
			p.slow++
		}
	}
}
