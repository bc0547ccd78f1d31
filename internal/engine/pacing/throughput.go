package pacing

import "time"

// throughputWindow is short enough for an estimate to follow a changed rate limit.
const throughputWindow = 10 * time.Second

// Throughput measures the recent rate of progress. Its zero value is ready.
type Throughput struct {
	samples []sample
}

type sample struct {
	at   time.Time
	done int64
}

// Note takes a sample.
func (t *Throughput) Note(now time.Time, done int64) {
	for len(t.samples) > 1 && now.Sub(t.samples[1].at) > throughputWindow {
		t.samples = t.samples[1:]
	}
	t.samples = append(t.samples, sample{at: now, done: done})
}

// Rate returns the recent progress a second, which takes two samples to know.
func (t *Throughput) Rate() (perSecond float64, known bool) {
	if len(t.samples) == 0 {
		return 0, false
	}
	first, last := t.samples[0], t.samples[len(t.samples)-1]
	if !last.at.After(first.at) {
		return 0, false
	}
	return float64(max(last.done-first.done, 0)) / last.at.Sub(first.at).Seconds(), true
}

// Estimate returns when the progress will reach total, or zero if it is not moving.
func (t *Throughput) Estimate(total int64) time.Time {
	rate, _ := t.Rate()
	if rate == 0 {
		return time.Time{}
	}
	last := t.samples[len(t.samples)-1]
	return last.at.Add(time.Duration(float64(total-last.done) / rate * float64(time.Second)))
}
