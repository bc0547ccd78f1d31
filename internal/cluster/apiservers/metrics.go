package apiservers

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// Metrics is what one API server's /metrics says about its storage.
type Metrics struct {
	// Started tells this process from its peers, and from itself after a restart.
	Started float64
	// IDHash is the Hash of the name of the server's identity Lease. Only some encryption metrics carry it.
	IDHash string
	// ConfigHash is the Hash of the loaded EncryptionConfiguration, from Kubernetes 1.34.
	ConfigHash string
	// Reloads and FailedReloads count attempts to load a changed EncryptionConfiguration.
	Reloads, FailedReloads int
	// Release is the Kubernetes release that the server is, or emulates.
	Release string
	// DatabaseBytes is the size of the largest etcd database.
	DatabaseBytes int64
	// LostEtcd means that a watch on etcd has been cut since the server started, as any restore does,
	// or that the server does not show whether one has.
	LostEtcd bool
	// ReloadsItself means that the server polls its EncryptionConfiguration file for changes.
	ReloadsItself bool

	etcdCalls, cutWatches int
	// etcdLists counts the lists that etcd answered, and not the watch cache, by resource.group.
	etcdLists      map[string]int
	objects, bytes map[schema.GroupResource]int64
	// Operations counts the values read and written since the server started.
	Operations map[Series]int
	// KeyIDReports holds when a KMS plugin last reported each of its key IDs.
	KeyIDReports map[keyconfig.Key]float64
	// Traffic is empty unless the state is Spread.
	Traffic map[schema.GroupVersionResource]Traffic
}

// Series is one counter of values that were read or written: under a prefix, or under a KMS key ID.
type Series struct {
	Direction Direction
	Resource  string
	Prefix    string
	Failed    bool
	KMSKey    keyconfig.Key
}

// reloadQueue exists only with --encryption-provider-config-automatic-reload. Unlike /flagz, it shows on every release.
const reloadQueue = "encryption-provider-config-automatic-reload-controller"

type recorder func(m *Metrics, labels map[string]string, value float64)

func recorders() map[string]recorder {
	return map[string]recorder{
		"process_start_time_seconds": func(m *Metrics, _ map[string]string, value float64) { m.Started = value },
		"kubernetes_build_info": func(m *Metrics, labels map[string]string, _ float64) {
			m.Release = cmp.Or(m.Release, labels["major"]+"."+strings.TrimSuffix(labels["minor"], "+"))
		},
		"version_info": func(m *Metrics, labels map[string]string, _ float64) {
			if labels["component"] == "kube" {
				m.Release = cmp.Or(labels["emulation"], m.Release)
			}
		},
		"apiserver_storage_size_bytes": func(m *Metrics, _ map[string]string, value float64) {
			m.DatabaseBytes = max(m.DatabaseBytes, int64(value))
		},
		"grpc_client_handled_total": func(m *Metrics, labels map[string]string, value float64) {
			m.etcdCalls += int(value)
			// The code of a cut depends on how etcd stopped, and on TLS. Canceled is a watch that the server ended itself.
			if labels["grpc_service"] == "etcdserverpb.Watch" && labels["grpc_code"] != "OK" && labels["grpc_code"] != "Canceled" {
				m.cutWatches += int(value)
			}
		},
		"apiserver_storage_list_total": func(m *Metrics, labels map[string]string, value float64) {
			// Releases without the storage label count only etcd's lists in this metric.
			if cmp.Or(labels["storage"], "etcd") == "etcd" {
				m.etcdLists[resourceOf(labels).String()] += int(value)
			}
		},
		"workqueue_adds_total": func(m *Metrics, labels map[string]string, _ float64) {
			if labels["name"] == reloadQueue {
				m.ReloadsItself = true
			}
		},
		"apiserver_resource_size_estimate_bytes": func(m *Metrics, labels map[string]string, value float64) {
			m.bytes[resourceOf(labels)] = int64(value)
		},
		"apiserver_resource_objects": func(m *Metrics, labels map[string]string, value float64) {
			m.objects[resourceOf(labels)] = int64(value)
		},
		"apiserver_encryption_config_controller_last_config_info": func(m *Metrics, labels map[string]string, _ float64) {
			m.ConfigHash = labels["hash"]
		},
		"apiserver_encryption_config_controller_automatic_reloads_total": func(m *Metrics, labels map[string]string, value float64) {
			if labels["status"] == "success" {
				m.Reloads += int(value)
			} else {
				m.FailedReloads += int(value)
			}
		},
		"apiserver_storage_transformation_operations_total": func(m *Metrics, labels map[string]string, value float64) {
			series := Series{
				Direction: Direction(labels["transformation_type"]),
				Resource:  labels["resource"],
				Prefix:    labels["transformer_prefix"],
				Failed:    labels["status"] != "OK",
			}
			m.Operations[series] += int(value)
		},
		"apiserver_envelope_encryption_key_id_hash_total": func(m *Metrics, labels map[string]string, value float64) {
			m.Operations[Series{Direction: Direction(labels["transformation_type"]), KMSKey: kmsKey(labels)}] += int(value)
		},
		"apiserver_envelope_encryption_key_id_hash_status_last_timestamp_seconds": func(m *Metrics, labels map[string]string, value float64) {
			m.KeyIDReports[kmsKey(labels)] = value
		},
	}
}

func resourceOf(labels map[string]string) schema.GroupResource {
	return schema.GroupResource{Group: labels["group"], Resource: labels["resource"]}
}

func kmsKey(labels map[string]string) keyconfig.Key {
	return keyconfig.Key{Provider: keyconfig.KMS, Name: labels["provider_name"], IDHash: labels["key_id_hash"]}
}

// SameProcess reports whether two scrapes are of one process.
func (m Metrics) SameProcess(other Metrics) bool {
	return m.Started == other.Started && m.IDHash == other.IDHash
}

// ObjectBytes returns the mean stored size of a resource's objects. It is 0 if unknown, as before Kubernetes 1.34.
func (m Metrics) ObjectBytes(resource schema.GroupResource) int64 {
	if m.objects[resource] <= 0 {
		return 0
	}
	return max(m.bytes[resource]/m.objects[resource], 0)
}

// Configured reports whether the server shows any sign of an EncryptionConfiguration.
func (m Metrics) Configured() bool {
	return m.ConfigHash != "" || m.Reloads > 0 || len(m.Operations) > 0 || len(m.KeyIDReports) > 0
}

// CountersMissing reports whether a read that moves no counter may still have been of an encrypted value.
func (m Metrics) CountersMissing() bool {
	for one := range m.Operations {
		// This is what --allow-metric-labels puts in place of other values.
		if slices.Contains([]string{one.Resource, one.Prefix, string(one.Direction)}, "unexpected") {
			return true
		}
	}
	return len(m.Operations) == 0 && m.Configured()
}

// SharedCounters reports whether the counters add all resources together, as those of older servers do.
func (m Metrics) SharedCounters() bool { return len(m.Operations) > 0 && !m.perResource() }

// MayShareCounters is also true of a server that shows no counter yet, as after a restart, unless it shows
// the hash of its file. Every release that has the hash tells resources apart.
func (m Metrics) MayShareCounters() bool {
	return m.SharedCounters() || len(m.Operations) == 0 && m.ConfigHash == ""
}

// perResource reports whether the counters are seen to tell resources apart.
func (m Metrics) perResource() bool {
	for one := range m.Operations {
		if one.Resource != "" {
			return true
		}
	}
	return false
}

// KeyIDs returns the key ID hash that each KMS v2 provider reported last.
func (m Metrics) KeyIDs() map[string]string {
	ids := map[string]string{}
	latest := map[string]float64{}
	for key, reported := range m.KeyIDReports {
		if reported > latest[key.Name] {
			ids[key.Name] = key.IDHash
			latest[key.Name] = reported
		}
	}
	return ids
}

// KeyGeneration changes whenever this process loads a configuration or a KMS key ID, even if it then goes back.
func (m Metrics) KeyGeneration() string {
	current := m.KeyIDs()
	retired := 0.0 // When a key ID that is not current was last reported.
	for key, reported := range m.KeyIDReports {
		if current[key.Name] != key.IDHash {
			retired = max(retired, reported)
		}
	}
	return fmt.Sprintf("%d/%.0f", m.Reloads, retired)
}

// EncryptedResources returns the resources that were read or written under a key since the server started.
// It is empty when the counters are SharedCounters.
func (m Metrics) EncryptedResources() []string {
	resources := map[string]bool{}
	for one := range m.Operations {
		if one.Resource != "" && strings.HasPrefix(one.Prefix, keyconfig.Prefix) {
			resources[one.Resource] = true
		}
	}
	return slices.Sorted(maps.Keys(resources))
}
