package servers_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/test/harness"
)

func notTrimmed(h *harness.T, w harness.Widgets) func(context.Context) error {
	return func(ctx context.Context) error {
		definition, err := h.Extensions.ApiextensionsV1().CustomResourceDefinitions().Get(ctx, w.Name(), metav1.GetOptions{})
		if err == nil && !slices.Contains(definition.Status.StoredVersions, "v1") {
			return fmt.Errorf("storedVersions was trimmed to %v", definition.Status.StoredVersions)
		}
		return err
	}
}

func TestLessEvidenceNeverTrims(t *testing.T) {
	t.Parallel()
	h := harness.New(t, harness.Options{NoAudit: true})
	question := func(h *harness.T, w harness.Widgets) harness.Question {
		return harness.Question{
			Args:      []string{"migrate", w.Name(), noSettling},
			Decisive:  []string{"widgets", "/metrics"},
			Sample:    6,
			Unchanged: notTrimmed(h, w),
			MayWrite:  func(r *http.Request) bool { return strings.Contains(r.URL.Path, "/widgets/") },
		}
	}
	refused, hidden := staleWidgets(h, 3), staleWidgets(h, 3)
	h.Freeze(refused.GVR("v2"), "default", harness.WidgetName(1))

	t.Run("an object is refused", func(t *testing.T) {
		h := h.For(t)
		h.ExpectNoWithLessEvidence(question(h, refused))
	})
	t.Run("the watch cache lacks an object", func(t *testing.T) {
		h := h.For(t)
		h.Kubectl("get", hidden.Name()) // The cache starts on first use.
		h.HideFromCache(func() { h.Kubectl("delete", hidden.Name(), harness.WidgetName(1)) })
		h.ExpectNoWithLessEvidence(question(h, hidden))
	})
}
