package pacing

import "time"

// speedWindow is short enough for an estimate to follow a changed rate limit.
const speedWindow = 10 * time.Second

// Speedometer measures the recent rate of progress. Its zero value is ready.
type Speedometer struct {
	readings []reading
}

type reading struct {
	at   time.Time
	done int64
}

// Note takes a reading.
func (s *Speedometer) Note(now time.Time, done int64) {
	for len(s.readings) > 1 && now.Sub(s.readings[1].at) > speedWindow {
		s.readings = s.readings[1:]
	}
	s.readings = append(s.readings, reading{now, done})
}

// Rate returns the recent progress a second, which takes two readings to know.
func (s *Speedometer) Rate() (perSecond float64, known bool) {
	if len(s.readings) == 0 {
		return 0, false
	}
	first, last := s.readings[0], s.readings[len(s.readings)-1]
	if !last.at.After(first.at) {
		return 0, false
	}
	return float64(max(last.done-first.done, 0)) / last.at.Sub(first.at).Seconds(), true
}

// Estimate returns when the progress will reach total, or zero if it is not moving.
func (s *Speedometer) Estimate(total int64) time.Time {
	rate, _ := s.Rate()
	if rate == 0 {
		return time.Time{}
	}
	last := s.readings[len(s.readings)-1]
	return last.at.Add(time.Duration(float64(total-last.done) / rate * float64(time.Second)))
}
