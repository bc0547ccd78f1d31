package proof

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/svm-controller/svm-controller/internal/apiservers"
)

// mark is what must stay the same from the watermark to the end of a migration.
type mark struct {
	Version string         `json:"v,omitempty"`
	Key     apiservers.Key `json:"k,omitzero"`
	// Configs and KeyIDs hold the short hashes of the loaded files, and of the current KMS key IDs.
	Configs []string `json:"c,omitempty"`
	KeyIDs  []string `json:"i,omitempty"`
	// Epochs has each process's Epoch, by its start time. It is empty if the servers could not be read.
	Epochs map[string]string `json:"e,omitempty"`
	// Agreed means that all live servers were seen on one target.
	Agreed bool `json:"a,omitempty"`
}

func newMark(survey *apiservers.Survey, t Target) mark {
	m := mark{Version: t.versionHash, Key: t.writeKey}
	if survey.Blind {
		return m
	}
	m.Agreed = survey.Gap == "" && t.Waiting == "" && (survey.SameKeys() || t.writeKey != apiservers.Key{})
	m.Epochs = map[string]string{}
	configs, ids := map[string]bool{}, map[string]bool{}
	for _, server := range survey.Servers {
		m.Epochs[strconv.FormatFloat(server.Started, 'f', -1, 64)] = server.Epoch()
		configs[apiservers.ShortHash(server.ConfigHash)] = true
		for _, id := range server.KeyIDs() {
			ids[apiservers.ShortHash(id)] = true
		}
	}
	delete(configs, "")
	m.Configs, m.KeyIDs = slices.Sorted(maps.Keys(configs)), slices.Sorted(maps.Keys(ids))
	return m
}

func (m mark) String() string {
	text, _ := json.Marshal(m) // Strings and maps of them always encode.
	return string(text)
}

func parseMark(text string) (m mark, ok bool) {
	err := json.Unmarshal([]byte(text), &m)
	return m, err == nil
}

// Moved says why work begun under mark no longer counts, or returns "". A restart with the same keys is no move.
func (p *Prover) Moved(mark string, now Target) string {
	before, ok := parseMark(mark)
	if !ok {
		return "the checkpoint's record of the target cannot be read"
	}
	after, _ := parseMark(now.Mark)
	return before.movedTo(after)
}

func (m mark) movedTo(now mark) string {
	var unknown apiservers.Key
	switch {
	case m.Version != "" && now.Version != "" && m.Version != now.Version:
		return "the storage version changed"
	case m.Key != unknown && now.Key != unknown && !m.Key.MayBe(now.Key) && !now.Key.MayBe(m.Key):
		return fmt.Sprintf("the write key changed from %s to %s", m.Key, now.Key)
	case len(m.Epochs) == 0 || len(now.Epochs) == 0:
		return ""
	case gained(m.KeyIDs, now.KeyIDs):
		return "the KMS key ID changed"
	case gained(m.Configs, now.Configs) || len(m.Configs) > 0 && len(now.Configs) == 0:
		return "the encryption configuration changed"
	}
	for process, epoch := range now.Epochs {
		if earlier, ok := m.Epochs[process]; ok && earlier != epoch {
			return "an API server reloaded its keys"
		}
	}
	return ""
}

// processesChanged reports whether a server has started or stopped since the mark. What it loaded in between is lost.
func (m mark) processesChanged(now mark) bool {
	return len(m.Epochs) > 0 && !slices.Equal(slices.Sorted(maps.Keys(m.Epochs)), slices.Sorted(maps.Keys(now.Epochs)))
}

func gained(before, after []string) bool {
	return slices.ContainsFunc(after, func(item string) bool { return !slices.Contains(before, item) })
}
