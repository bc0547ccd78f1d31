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
	recordName, recordKey = "svm-staleness", "record.json"
	recordFormat          = 1
	// maxAnswers of each kind fit a ConfigMap. Resources past them have no answer about keys.
	maxAnswers = 600
)

// record is what outlasts a restart, and the migrations that it came from.
type record struct {
	Format   int                      `json:"format"`
	Keys     map[string]keyAnswer     `json:"keys,omitempty"`
	Versions map[string]versionAnswer `json:"versions,omitempty"`
}

func newRecord() record {
	return record{recordFormat, map[string]keyAnswer{}, map[string]versionAnswer{}}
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

// loadRecord starts afresh from one that is damaged, which only leaves less known. One of another format is not to be replaced.
func loadRecord(ctx context.Context, configMaps corev1client.ConfigMapInterface) (_ record, replaceable bool, _ error) {
	holder, err := configMaps.Get(ctx, recordName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return newRecord(), true, nil
	} else if err != nil {
		return record{}, false, fmt.Errorf("reading ConfigMap %s: %w", recordName, err)
	}
	loaded := newRecord()
	if err := json.Unmarshal([]byte(holder.Data[recordKey]), &loaded); err != nil || loaded.Format != recordFormat || loaded.Keys == nil || loaded.Versions == nil {
		return newRecord(), loaded.Format == recordFormat, nil
	}
	return loaded, true, nil
}

func saveRecord(ctx context.Context, configMaps corev1client.ConfigMapInterface, text string) error {
	holder := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: recordName}, Data: map[string]string{recordKey: text}}
	_, err := configMaps.Update(ctx, holder, metav1.UpdateOptions{})
	if apierrors.IsNotFound(err) {
		_, err = configMaps.Create(ctx, holder, metav1.CreateOptions{})
	}
	return err
}
