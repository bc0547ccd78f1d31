package crdverdict_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/svm-controller/svm-controller/test/harness"
)

// mutator is what admission does to a scenario's objects while upgrade or repair runs.
type mutator string

const (
	addsALabel    mutator = "adds a label"
	replacesColor mutator = "replaces spec.color"
)

// mutators has the mutator that is at work in each API group.
type mutators struct{ byGroup sync.Map }

func startMutators(h *harness.T) *mutators {
	m := &mutators{}
	admission := harness.Admission{Mutate: func(request *admissionv1.AdmissionRequest) string {
		switch active, _ := m.byGroup.Load(request.Resource.Group); active {
		case addsALabel:
			return `[{"op":"add","path":"/metadata/labels","value":{"admitted":"yes"}}]`
		case replacesColor:
			return `[{"op":"add","path":"/spec/color","value":"replaced"}]`
		}
		return ""
	}}
	admission.Resource.Group, admission.Resource.Resource = "*", "widgets"
	_, err := h.Cluster.StartAdmissionWebhook(context.Background(), admission)
	h.Must(err)
	return m
}

// holderName is that of the child, and of the Helm release.
func (s *subject) holderName() string { return strings.ReplaceAll(s.group, ".", "-") }

// createHolders makes the objects that name a version from outside.
func (s *subject) createHolders(ctx context.Context) error {
	if s.recordNames != "" {
		manifest, err := yaml.Marshal(s.object(s.live().version(s.recordNames), objectNames[0], fieldsOf["helm"]))
		if err == nil {
			err = s.cluster.ApplyHelmRecord(ctx, metav1.NamespaceDefault, s.holderName(), string(manifest))
		}
		if err != nil {
			return err
		}
	}
	if s.childNames == "" {
		return nil
	}
	owner, err := s.client(s.childNames).Get(ctx, objectNames[0], metav1.GetOptions{})
	if err != nil {
		return err
	}
	child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: s.holderName()}}
	child.OwnerReferences = []metav1.OwnerReference{{APIVersion: owner.GetAPIVersion(), Kind: owner.GetKind(), Name: owner.GetName(), UID: owner.GetUID()}}
	_, err = s.cluster.Kube.CoreV1().ConfigMaps(metav1.NamespaceDefault).Create(ctx, child, metav1.CreateOptions{FieldManager: updater})
	return err
}

// tryHolders does what the garbage collector and Helm do: it gets the object in the version that they have on record.
func (s *subject) tryHolders(ctx context.Context, can abilities) error {
	resolve := func(holder, apiVersion string) {
		_, version, _ := strings.Cut(apiVersion, "/")
		if _, err := s.client(version).Get(ctx, objectNames[0], metav1.GetOptions{}); err == nil {
			can.Insert(ability{holder, finds, objectNames[0], ""})
		}
	}
	if s.childNames != "" {
		child, err := s.cluster.Kube.CoreV1().ConfigMaps(metav1.NamespaceDefault).Get(ctx, s.holderName(), metav1.GetOptions{})
		if err != nil {
			return err
		}
		reference := child.OwnerReferences[0]
		resolve("the child", reference.APIVersion)
		if entries := child.ManagedFields; len(entries) == 1 && entries[0].Manager == updater && strings.Contains(entries[0].FieldsV1.String(), string(reference.UID)) {
			can.Insert(ability{"the child", "has its ownerReference owned by", updater, ""})
		}
	}
	if s.recordNames == "" {
		return nil
	}
	manifest, err := s.cluster.HelmManifest(ctx, metav1.NamespaceDefault, s.holderName())
	if err != nil {
		return err
	}
	var recorded metav1.TypeMeta
	err = yaml.Unmarshal([]byte(manifest), &recorded)
	resolve("Helm's record", recorded.APIVersion)
	return err
}

const forbiddenName = "forbidden"

// createPolicy adds an admission policy whose rule names one version, and waits until that denies.
func (s *subject) createPolicy(ctx context.Context) error {
	if s.policyNames == "" {
		return nil
	}
	path, err := s.cluster.WriteFile("policy-*.yaml", fmt.Appendf(nil, `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [%[2]s], apiVersions: [%[3]q], operations: [CREATE], resources: [widgets]}]}
  validations: [{expression: "object.metadata.name != '%[4]s'"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}`, s.holderName(), s.group, s.policyNames, forbiddenName))
	if err != nil {
		return err
	}
	if _, err := s.cluster.Kubectl(ctx, "create", "--validate=false", "-f", path); err != nil {
		return err
	}
	return harness.Poll(ctx, harness.Timeout, func(ctx context.Context) error {
		if s.admitsForbidden(ctx, s.live().versionFor("").name) {
			return errors.New("the policy is not in force yet")
		}
		return nil
	})
}

func (s *subject) admitsForbidden(ctx context.Context, through string) bool {
	object := s.object(version{name: through}, forbiddenName, nil)
	_, err := s.client(through).Create(ctx, object, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	return err == nil
}
