package pacing

import "time"

const (
	initialWindow = 8
	minWindow     = 2
)

// Pace says how much queueing inside the server a flow may cause.
type Pace int

// The paces.
const (
	Fast Pace = iota
	Gentle
)

// queueLimits are how many of our requests may be waiting inside the server, and for how long on a slow one.
type queueLimits struct {
	requests int
	delay    time.Duration
}

func (p Pace) limits() queueLimits {
	if p == Gentle { // Just enough that the server has the next request at hand.
		return queueLimits{requests: 9, delay: 100 * time.Millisecond}
	}
	// That many keep it busy and let etcd batch its syncs; more only delay other clients.
	return queueLimits{requests: 48, delay: 250 * time.Millisecond}
}

// window finds how many requests to keep in flight. It decides once a round,
// which is one window's worth of replies, from how much of their latency was
// spent queueing. So a distant or large server gets more than a small one.
type window struct {
	size, ceiling int
	queue         queueLimits
	inFlight      int
	// slowStartLimit is the size at the last overload, past which growth is slow.
	slowStartLimit int
	// stale counts replies to requests that were sent before the last cut.
	stale int

	replies           int
	latency, unloaded time.Duration
	filled            bool
}

func newWindow(ceiling int, pace Pace) window {
	return window{size: min(initialWindow, ceiling), ceiling: ceiling, queue: pace.limits(), slowStartLimit: ceiling}
}

// reply notes a success, and how long it would have taken on an idle server.
func (w *window) reply(latency, unloaded time.Duration) {
	if w.stale > 0 {
		w.stale--
		return
	}
	w.latency += latency
	w.unloaded += unloaded
	w.replies++
	if w.replies < w.size || w.latency == 0 {
		return
	}
	queueing := w.latency - w.unloaded
	spare := w.queue.requests - int(float64(w.size)*float64(queueing)/float64(w.latency))
	switch {
	case queueing/time.Duration(w.replies) > w.queue.delay:
		w.cut(w.size * 3 / 4)
	case spare < 0:
		w.resize(w.size + spare/2)
	case !w.filled: // Something else is the limit, so nothing was learned about a larger window.
		w.resize(w.size)
	case w.size < w.slowStartLimit:
		w.resize(min(w.size+min(w.size, spare), w.slowStartLimit))
	default:
		w.resize(w.size + min(1+w.size/16, spare))
	}
}

// overload notes a 429 or a server error.
func (w *window) overload() {
	if w.stale > 0 {
		w.stale--
		return
	}
	w.cut(w.size / 2)
}

func (w *window) cut(size int) {
	w.stale = w.size - 1
	w.resize(size)
	w.slowStartLimit = w.size
}

func (w *window) resize(size int) {
	w.size = min(max(size, minWindow), w.ceiling)
	w.replies = 0
	w.latency = 0
	w.unloaded = 0
	w.filled = false
}
