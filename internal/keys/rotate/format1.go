package rotate

import "encoding/json"

// format1 is what the first format had in place of Released, Deploying, Servers and Sightings.
type format1 struct {
	// Done counts the finished stages.
	Done int `json:"done"`
	// Reloads has each process's reloads from just before the present stage's deploy, once that may have begun.
	Reloads map[string]int `json:"reloads"`
}

// upgradeFormat1 takes the finished stages only as a bound on the files that the servers may have.
func (s *state) upgradeFormat1(text []byte) (ok bool) {
	var old format1
	if err := json.Unmarshal(text, &old); err != nil {
		return false
	}
	if old.Done < 0 || old.Done > len(s.stages()) {
		return false
	}
	s.Format = stateFormat
	for file := readingFile; file <= s.last(); file++ {
		at := s.position(file.stage())
		if at < old.Done {
			s.Released = file
		}
		if at == old.Done && old.Reloads != nil {
			s.Released = file
			s.Deploying = file
		}
	}
	if s.Deploying == originalFile {
		return true
	}
	s.Servers.Processes = len(old.Reloads)
	s.Sightings = sightings{}
	for process, reloads := range old.Reloads {
		s.Sightings[process] = sighting{Reloads: reloads, File: s.Deploying - 1}
	}
	return true
}
