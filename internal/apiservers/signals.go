package apiservers

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Signals is what one API server's /metrics says about its storage.
type Signals struct {
	// Started tells this process from its peers, and from itself after a restart.
	Started float64
	// IDHash is the Hash of the name of the server's identity Lease. Only some encryption metrics carry it.
	IDHash string
	// ConfigHash is the Hash of the loaded EncryptionConfiguration, from Kubernetes 1.34.
	ConfigHash string
	// Reloads and FailedReloads count attempts to load a changed EncryptionConfiguration.
	Reloads, FailedReloads int
	// DatabaseBytes is the size of the largest etcd database.
	DatabaseBytes int64

	objects, bytes map[schema.GroupResource]int64
	operations     map[series]int
	// keyIDReports holds when a KMS plugin last reported each of its key IDs.
	keyIDReports map[Key]float64
}

// series is one counter of values that were read or written: under a prefix, or under a KMS key ID.
type series struct {
	direction Direction
	resource  string
	prefix    string
	failed    bool
	kmsKey    Key
}

type recorder func(s *Signals, labels map[string]string, value float64)

func recorders() map[string]recorder {
	return map[string]recorder{
		"process_start_time_seconds": func(s *Signals, _ map[string]string, value float64) { s.Started = value },
		"apiserver_storage_size_bytes": func(s *Signals, _ map[string]string, value float64) {
			s.DatabaseBytes = max(s.DatabaseBytes, int64(value))
		},
		"apiserver_resource_size_estimate_bytes": func(s *Signals, labels map[string]string, value float64) {
			s.bytes[resourceOf(labels)] = int64(value)
		},
		"apiserver_resource_objects": func(s *Signals, labels map[string]string, value float64) {
			s.objects[resourceOf(labels)] = int64(value)
		},
		"apiserver_encryption_config_controller_last_config_info": func(s *Signals, labels map[string]string, _ float64) {
			s.ConfigHash = labels["hash"]
		},
		"apiserver_encryption_config_controller_automatic_reloads_total": func(s *Signals, labels map[string]string, value float64) {
			if labels["status"] == "success" {
				s.Reloads += int(value)
			} else {
				s.FailedReloads += int(value)
			}
		},
		"apiserver_storage_transformation_operations_total": func(s *Signals, labels map[string]string, value float64) {
			s.operations[series{
				direction: Direction(labels["transformation_type"]), resource: labels["resource"],
				prefix: labels["transformer_prefix"], failed: labels["status"] != "OK",
			}] += int(value)
		},
		"apiserver_envelope_encryption_key_id_hash_total": func(s *Signals, labels map[string]string, value float64) {
			s.operations[series{direction: Direction(labels["transformation_type"]), kmsKey: kmsKey(labels)}] += int(value)
		},
		"apiserver_envelope_encryption_key_id_hash_status_last_timestamp_seconds": func(s *Signals, labels map[string]string, value float64) {
			s.keyIDReports[kmsKey(labels)] = value
		},
	}
}

func resourceOf(labels map[string]string) schema.GroupResource {
	return schema.GroupResource{Group: labels["group"], Resource: labels["resource"]}
}

func kmsKey(labels map[string]string) Key {
	return Key{Provider: KMS, Name: labels["provider_name"], IDHash: labels["key_id_hash"]}
}

// ObjectBytes returns the mean stored size of a resource's objects. It is 0 if unknown, as before Kubernetes 1.34.
func (s Signals) ObjectBytes(resource schema.GroupResource) int64 {
	if s.objects[resource] <= 0 {
		return 0
	}
	return max(s.bytes[resource]/s.objects[resource], 0)
}

// Configured reports whether the server shows any sign of an EncryptionConfiguration.
func (s Signals) Configured() bool {
	return s.ConfigHash != "" || s.Reloads > 0 || len(s.operations) > 0 || len(s.keyIDReports) > 0
}

// Pooled reports whether the counters add all resources together, as those of older servers do.
func (s Signals) Pooled() bool { return len(s.operations) > 0 && !s.PerResource() }

// PerResource reports whether the counters are seen to tell resources apart.
func (s Signals) PerResource() bool {
	for one := range s.operations {
		if one.resource != "" {
			return true
		}
	}
	return false
}

// KeyIDs returns the key ID hash that each KMS v2 provider reported last.
func (s Signals) KeyIDs() map[string]string {
	ids, latest := map[string]string{}, map[string]float64{}
	for key, reported := range s.keyIDReports {
		if reported > latest[key.Name] {
			ids[key.Name], latest[key.Name] = key.IDHash, reported
		}
	}
	return ids
}

// Epoch changes whenever this process loads a configuration or a KMS key ID, even if it then goes back.
func (s Signals) Epoch() string {
	current, retired := s.KeyIDs(), 0.0
	for key, reported := range s.keyIDReports {
		if current[key.Name] != key.IDHash {
			retired = max(retired, reported)
		}
	}
	return fmt.Sprintf("%d/%.0f", s.Reloads, retired)
}

// EncryptedResources returns the resources that were read or written under a key since the server started.
// It is empty when the counters are Pooled.
func (s Signals) EncryptedResources() []string {
	resources := map[string]bool{}
	for one := range s.operations {
		if one.resource != "" && strings.HasPrefix(one.prefix, EncryptedPrefix) {
			resources[one.resource] = true
		}
	}
	return slices.Sorted(maps.Keys(resources))
}
