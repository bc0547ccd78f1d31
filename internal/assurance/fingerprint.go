package assurance

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// Fingerprint is what must stay the same from the watermark to the end of a migration.
// Its JSON is part of checkpoint format 1, and holds no key material.
type Fingerprint struct {
	Version string        `json:"v,omitempty"`
	Key     keyconfig.Key `json:"k,omitzero"`
	// Configs and KeyIDs hold the short hashes of the loaded files, and of the current KMS key IDs.
	Configs []string `json:"c,omitempty"`
	KeyIDs  []string `json:"i,omitempty"`
	// Processes has each server's KeyGeneration, by its start time. It is empty if the servers could not be read.
	Processes map[string]string `json:"e,omitempty"`
	// Agreed means that all live servers were seen on one target.
	Agreed bool `json:"a,omitempty"`
}

// Fingerprint sums up the observation.
func (o Observation) Fingerprint() Fingerprint {
	f := FingerprintOf(o.State)
	f.Version = o.versionHash()
	f.Key = o.WriteKey()
	allSeen := !o.State.NoMetrics && o.State.Gap == ""
	keySettled := o.State.SameKeys() || f.Key != keyconfig.Key{} || o.NoObjects
	f.Agreed = allSeen && o.Disagreement() == "" && keySettled
	return f
}

// FingerprintOf has what the metrics alone show.
func FingerprintOf(state apiservers.State) Fingerprint {
	if state.NoMetrics {
		return Fingerprint{}
	}
	processes := map[string]string{}
	configs := sets.New[string]()
	ids := sets.New[string]()
	for _, server := range state.Servers {
		processes[processID(server)] = server.KeyGeneration()
		configs.Insert(keyconfig.ShortHash(server.ConfigHash))
		for _, id := range server.KeyIDs() {
			ids.Insert(keyconfig.ShortHash(id))
		}
	}
	return Fingerprint{Processes: processes, Configs: sets.List(configs.Delete("")), KeyIDs: sets.List(ids)}
}

func processID(server apiservers.Server) string {
	return strconv.FormatFloat(server.Started, 'f', -1, 64)
}

func (f Fingerprint) String() string {
	text, _ := json.Marshal(f) // Strings and maps of them always encode.
	return string(text)
}

// ParseFingerprint reads what String returned.
func ParseFingerprint(text string) (f Fingerprint, err error) {
	if json.Unmarshal([]byte(text), &f) != nil {
		return Fingerprint{}, errors.New("the checkpoint does not say which version and key were being written")
	}
	return f, nil
}

// MovedTo says why work begun under f no longer counts, or returns "". A restart with the same keys is no move.
func (f Fingerprint) MovedTo(now Fingerprint) string {
	bothKeysKnown := f.Key != keyconfig.Key{} && now.Key != keyconfig.Key{}
	configGone := len(f.Configs) > 0 && len(now.Configs) == 0
	switch {
	case f.Version != "" && now.Version != "" && f.Version != now.Version:
		return "the storage version changed"
	case bothKeysKnown && !f.Key.MayBe(now.Key) && !now.Key.MayBe(f.Key):
		return fmt.Sprintf("the write key changed from %s to %s", f.Key, now.Key)
	case len(f.Processes) == 0 || len(now.Processes) == 0:
		return ""
	case !sets.New(f.KeyIDs...).HasAll(now.KeyIDs...):
		return "the KMS key ID changed"
	case !sets.New(f.Configs...).HasAll(now.Configs...) || configGone:
		return "the encryption configuration changed"
	}
	for process, generation := range now.Processes {
		if earlier, ok := f.Processes[process]; ok && earlier != generation {
			return "an API server reloaded its keys"
		}
	}
	return ""
}

// SameServers reports whether two states are of the same processes, with the same keys, and equally complete.
func SameServers(was, now apiservers.State) bool {
	equallyComplete := (was.Gap == "") == (now.Gap == "") && was.Unreached == now.Unreached
	return !now.Restarting && equallyComplete && FingerprintOf(was).String() == FingerprintOf(now).String()
}

// KeysHoldOn reports whether the servers are shown to have the keys that they had under f.
// Without a hash of the file, a restart may have changed them.
func (f Fingerprint) KeysHoldOn(now apiservers.State) bool {
	return len(f.Processes) > 0 && f.MovedTo(FingerprintOf(now)) == "" && (len(f.Configs) > 0 || !f.processesChanged(now))
}

// SameFiles reports whether both show the same hashes of EncryptionConfigurations.
func (f Fingerprint) SameFiles(other Fingerprint) bool {
	return len(f.Configs) > 0 && slices.Equal(f.Configs, other.Configs)
}

// processesChanged reports whether a server has started or stopped since f. What it loaded in between is lost.
func (f Fingerprint) processesChanged(now apiservers.State) bool {
	return len(f.Processes) > 0 && !sets.KeySet(f.Processes).Equal(sets.KeySet(FingerprintOf(now).Processes))
}
