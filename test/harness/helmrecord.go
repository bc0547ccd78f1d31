package harness

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
)

// HelmRecordName is that of the Secret for a release's first revision.
func HelmRecordName(release string) string { return "sh.helm.release.v1." + release + ".v1" }

type helmRelease struct {
	Manifest string `json:"manifest"`
}

// ApplyHelmRecord stores a release's first revision as Helm 4 does, with only its manifest in it.
func (c *Cluster) ApplyHelmRecord(ctx context.Context, namespace, release, manifest string) error {
	var zipped bytes.Buffer
	writer := gzip.NewWriter(&zipped)
	if err := errors.Join(json.NewEncoder(writer).Encode(helmRelease{manifest}), writer.Close()); err != nil {
		return err
	}
	record := corev1apply.Secret(HelmRecordName(release), namespace).
		WithType("helm.sh/release.v1").
		WithLabels(map[string]string{"owner": "helm", "name": release}).
		WithData(map[string][]byte{"release": base64.StdEncoding.AppendEncode(nil, zipped.Bytes())})
	_, err := c.Kube.CoreV1().Secrets(namespace).Apply(ctx, record, metav1.ApplyOptions{FieldManager: "helm"})
	return err
}

// HelmManifest reads back what ApplyHelmRecord stored.
func (c *Cluster) HelmManifest(ctx context.Context, namespace, release string) (string, error) {
	record, err := c.Kube.CoreV1().Secrets(namespace).Get(ctx, HelmRecordName(release), metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	unzipped, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(record.Data["release"])))
	if err != nil {
		return "", err
	}
	var decoded helmRelease
	err = json.NewDecoder(unzipped).Decode(&decoded)
	return decoded.Manifest, err
}
