package harness

import (
	"context"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// FrozenMessage is what the policy of Freeze answers.
const FrozenMessage = "frozen by policy"

// Freeze has an admission policy refuse every update of one object, and waits until it does.
func (h *T) Freeze(resource schema.GroupVersionResource, namespace, name string) {
	h.tb.Helper()
	h.Apply(fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [%[2]q], apiVersions: ["*"], operations: [UPDATE], resources: [%[3]s]}]
  validations: [{expression: "object.metadata.name != '%[4]s'", message: %[5]s}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}`, UniqueName("freeze"), resource.Group, resource.Resource, name, FrozenMessage))
	h.AwaitRefusal(resource, namespace, name, FrozenMessage)
}

// AwaitRefusal waits until admission has caught up with a change, and refuses an object with these words, if any.
func (h *T) AwaitRefusal(resource schema.GroupVersionResource, namespace, name, words string) {
	h.tb.Helper()
	h.Eventually(func(ctx context.Context) error {
		_, err := h.Dynamic.Resource(resource).Namespace(namespace).
			Patch(ctx, name, types.MergePatchType, []byte("{}"), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
		if err == nil {
			return fmt.Errorf("%s is still accepted", name)
		}
		if !strings.Contains(err.Error(), words) {
			return err
		}
		return nil
	})
}
