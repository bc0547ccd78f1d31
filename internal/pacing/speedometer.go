package pacing

import "time"

// speedWindow is short enough for an estimate to follow a changed rate limit.
const speedWindow = 10 * time.Second

// Speedometer estimates a finish from the recent rate. Its zero value is ready.
type Speedometer struct {
	readings []reading
}

type reading struct {
	at   time.Time
	done int64
}

// Estimate notes the progress and returns when it will reach total, or zero if it is not moving.
func (s *Speedometer) Estimate(now time.Time, done, total int64) time.Time {
	for len(s.readings) > 1 && now.Sub(s.readings[1].at) > speedWindow {
		s.readings = s.readings[1:]
	}
	s.readings = append(s.readings, reading{now, done})
	first := s.readings[0]
	if done <= first.done || !now.After(first.at) {
		return time.Time{}
	}
	return now.Add(now.Sub(first.at) / time.Duration(done-first.done) * time.Duration(total-done))
}
