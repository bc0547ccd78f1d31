package references

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
)

// Chart returns the name of the chart that a Helm release has deployed, or "" if there is no such release.
func (c *Client) Chart(ctx context.Context, release cache.ObjectName) (string, error) {
	selector, err := labels.ValidatedSelectorFromSet(labels.Set{"owner": "helm", "name": release.Name, "status": "deployed"})
	if err != nil {
		return "", err
	}
	for _, resource := range []string{"secrets", "configmaps"} {
		client := c.clients.Dynamic.Resource(corev1.SchemeGroupVersion.WithResource(resource)).Namespace(release.Namespace)
		records, err := apierror.Retried(ctx, func() (*unstructured.UnstructuredList, error) {
			return client.List(ctx, metav1.ListOptions{LabelSelector: selector.String()})
		})
		if err != nil {
			return "", err
		}
		if len(records.Items) > 0 {
			return chartOfRecord(recordText(&records.Items[0]))
		}
	}
	return "", nil
}
