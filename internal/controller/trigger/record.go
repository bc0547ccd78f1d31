package trigger

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/svm-controller/svm-controller/internal/controller/derived"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

const (
	recordName    = "svm-auto-trigger"
	recordKey     = "record.json"
	recordVersion = 1
)

// cause is why a resource needs migrating.
type cause string

const (
	causeStoredVersions cause = "StoredVersions"
	causeStorageVersion cause = "StorageVersion"
	causeManagedFields  cause = "ManagedFields"
	causeEncryption     cause = "Encryption"
	causeInstall        cause = "Install"
	// causeKeyCheck only waits: it becomes causeEncryption if the resource turns out to be stale.
	causeKeyCheck cause = "KeyCheck"
)

// record is the trigger's memory. A change and the work that it causes are
// saved in one write, and the work leaves the record only when it has succeeded.
type record struct {
	Version int `json:"version"`
	// StorageVersions has the last storageVersionHash seen of each resource that is not a CRD.
	StorageVersions map[string]string `json:"storageVersions"`
	Encryption      *encryption       `json:"encryption,omitempty"`
	// Waiting is work without a migration yet. Its keys are digests of names, so that thousands of CRDs fit.
	Waiting map[string]cause `json:"waiting"`
	// Started is work with a migration, by resource.
	Started map[string]attempt `json:"started"`
	// Changed has what --auto-trigger-delay counts from, by digest. It is empty without a delay.
	Changed map[string]change `json:"changed,omitempty"`
}

// change is when a storage version was first seen.
type change struct {
	// To is a CRD's storage version, or another resource's storageVersionHash.
	To string `json:"to"`
	// At is in Unix seconds, rounded up.
	At int64 `json:"at"`
}

// attempt is saved before its migration is created, so a crash cannot lead to a second one.
type attempt struct {
	Migration string `json:"migration"`
	Cause     cause  `json:"cause"`
	// Target is a CRD's storage version.
	Target   string `json:"target,omitempty"`
	Failures int    `json:"failures,omitempty"`
	// AllowsPruning is what the CRD's annotation said when the migration was started.
	AllowsPruning bool `json:"allowsPruning,omitempty"`
	// Key is the one that the migration expects.
	Key svmv1.Encryption `json:"key,omitzero"`
}

// clone returns a copy that can be edited.
func (r record) clone() record {
	next := record{
		Version:         recordVersion,
		Encryption:      r.Encryption,
		StorageVersions: map[string]string{},
		Waiting:         map[string]cause{},
		Started:         map[string]attempt{},
		Changed:         map[string]change{},
	}
	maps.Copy(next.StorageVersions, r.StorageVersions)
	maps.Copy(next.Waiting, r.Waiting)
	maps.Copy(next.Started, r.Started)
	maps.Copy(next.Changed, r.Changed)
	return next
}

// isNew is true before the first save.
func (r record) isNew() bool { return r.Version == 0 }

// parseRecord never takes a damaged record for a new one, which would forget unfinished work.
func parseRecord(text string) (record, error) {
	var header struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal([]byte(text), &header); err != nil {
		return record{}, err
	}
	if header.Version != recordVersion {
		return record{}, fmt.Errorf("it has format version %d, and this release reads only version %d", header.Version, recordVersion)
	}
	var parsed record
	err := json.Unmarshal([]byte(text), &parsed)
	return parsed, err
}

// updateRecord saves what edit makes of the record, unless someone else wrote it meanwhile.
func updateRecord(ctx context.Context, configMaps corev1client.ConfigMapInterface, edit func(record) record) error {
	var current record
	holder, err := configMaps.Get(ctx, recordName, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		holder = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: recordName, Labels: map[string]string{derived.CreatedByLabel: Name}}}
	case err != nil:
		return fmt.Errorf("reading the record: %w", err)
	default:
		current, err = parseRecord(holder.Data[recordKey])
		if err != nil {
			return fmt.Errorf("cannot read %s in ConfigMap %s/%s (repair it, or delete the ConfigMap to start as a first install): %w",
				recordKey, holder.Namespace, recordName, err)
		}
	}
	text, err := json.Marshal(edit(current))
	if err != nil || string(text) == holder.Data[recordKey] {
		return err
	}
	holder.Data = map[string]string{recordKey: string(text)}
	if current.isNew() {
		_, err = configMaps.Create(ctx, holder, metav1.CreateOptions{})
	} else {
		_, err = configMaps.Update(ctx, holder, metav1.UpdateOptions{})
	}
	if err != nil {
		return fmt.Errorf("saving the record: %w", err)
	}
	return nil
}
