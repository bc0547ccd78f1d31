package staleness

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

const (
	recordName   = "svm-staleness"
	recordKey    = "record.json"
	recordFormat = 1
	// maxAnswers of each kind fit a ConfigMap. Resources past them have no answer about keys.
	maxAnswers = 600
)

// record is stored in a ConfigMap, so that answers outlast a restart, and the deletion of the migrations that gave them.
type record struct {
	Format   int                      `json:"format"`
	Keys     map[string]keyAnswer     `json:"keys,omitempty"`
	Versions map[string]versionAnswer `json:"versions,omitempty"`
}

func newRecord() record {
	return record{Format: recordFormat, Keys: map[string]keyAnswer{}, Versions: map[string]versionAnswer{}}
}

func put[A keyAnswer | versionAnswer](answers map[string]A, resource string, answer A) {
	if _, known := answers[resource]; known || len(answers) < maxAnswers {
		answers[resource] = answer
	}
}

func (r *record) String() string {
	text, _ := json.Marshal(r) // It has nothing that cannot be encoded.
	return string(text)
}

// loadRecord returns an empty record if there is none, or if it cannot be parsed.
func loadRecord(ctx context.Context, configMaps corev1client.ConfigMapInterface) (_ record, replaceable bool, _ error) {
	holder, err := configMaps.Get(ctx, recordName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return newRecord(), true, nil
	}
	if err != nil {
		return record{}, false, fmt.Errorf("reading ConfigMap %s: %w", recordName, err)
	}
	loaded, replaceable := parseRecord(holder.Data[recordKey])
	return loaded, replaceable, nil
}

// parseRecord starts afresh from a damaged record, which only leaves less known.
// A record of another format belongs to another release, and must not be overwritten.
func parseRecord(text string) (_ record, replaceable bool) {
	parsed := newRecord()
	err := json.Unmarshal([]byte(text), &parsed)
	if parsed.Format != recordFormat {
		return newRecord(), false
	}
	if err != nil || parsed.Keys == nil || parsed.Versions == nil {
		return newRecord(), true
	}
	return parsed, true
}

func saveRecord(ctx context.Context, configMaps corev1client.ConfigMapInterface, text string) error {
	holder := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: recordName}, Data: map[string]string{recordKey: text}}
	_, err := configMaps.Update(ctx, holder, metav1.UpdateOptions{})
	if apierrors.IsNotFound(err) {
		_, err = configMaps.Create(ctx, holder, metav1.CreateOptions{})
	}
	return err
}
