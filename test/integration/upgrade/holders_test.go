package upgrade

import (
	"fmt"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"

	"github.com/svm-controller/svm-controller/test/harness"
)

func TestAdmissionThatChangesAnObjectStopsTheUpgradeAtTheStart(t *testing.T) {
	t.Parallel()
	for resource, path := range map[string]string{"widgets": "/spec/color", "configmaps": "/data"} {
		t.Run(resource, func(t *testing.T) {
			a := newApp(t)
			before, release := a.begin(serverSide, a.crd("v1*")), a.crd("v2*")
			a.adopt("v1", before[a.namespace+"/one"])
			admission := harness.Admission{Namespace: a.namespace}
			admission.Resource.Resource = resource
			value := `{"added":"red"}`
			if resource == "widgets" {
				admission.Resource.Group, value = a.widgets.Group, `"red"`
			}
			admission.Mutate = func(*admissionv1.AdmissionRequest) string {
				return `[{"op":"add","path":"` + path + `","value":` + value + `}]`
			}
			a.StartAdmissionWebhook(admission)
			expect(t, a.unchanged(func() harness.Result { return a.upgrade(release, allowLoss) }), failed, "admission would change", "--mutation=Allow")
			a.expectChildNames("v1")
			a.expectSaved(expect(t, a.upgrade(release, "--mutation=Allow", "-o=json"), done), `"color":"blue"`, `"name":"child"`)
			a.expectChildNames("v2")
		})
	}
}

func TestMovingAReferenceCostsAChildNoField(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		gadgets string
		loses   bool
	}{
		"the preferred version lacks it": {gadgets: "v1* v2=size"},
		"the storage version lacks it":   {gadgets: "v1 v2*=size", loses: true},
	} {
		t.Run(name, func(t *testing.T) {
			a := newApp(t)
			owner := a.begin(serverSide, a.crd("v1*"))[a.namespace+"/one"]
			gadgets := func(versions string) string {
				return strings.NewReplacer("widget", "gadget", "Widget", "Gadget").Replace(a.asYAML(a.crd(versions)))
			}
			a.Apply(gadgets("v1*"))
			a.Kubectl("wait", "--for=condition=Established", "crd/gadgets."+a.widgets.Group)
			a.Apply(fmt.Sprintf("apiVersion: %[1]s\nkind: Gadget\nspec: {color: green}\n"+
				"metadata: {name: child, namespace: %s, ownerReferences: [{apiVersion: %[1]s, kind: Widget, name: one, uid: %[3]s}]}",
				a.widgets.APIVersion("v1"), a.namespace, owner.GetUID()))
			a.Apply(gadgets(c.gadgets))
			a.Must(a.WaitServed(t.Context(), a.widgets.GVR("v2").GroupVersion().WithResource("gadgets")))
			child := func() string {
				return a.Kubectl("get", "gadgets.v1."+a.widgets.Group, "child", "-n", a.namespace, "-o=jsonpath={.spec.color} {.metadata.ownerReferences[0].apiVersion}")
			}

			want := "green " + a.widgets.APIVersion("v2")
			if c.loses {
				expect(t, a.unchanged(func() harness.Result { return a.upgrade(a.crd("v2*")) }), failed, "spec.color would be lost", allowLoss)
				a.expectSaved(expect(t, a.upgrade(a.crd("v2*"), allowLoss, "-o=json"), done), `"spec":{"color":"green"}`)
				want = strings.TrimPrefix(want, "green")
			} else {
				expect(t, a.upgrade(a.crd("v2*")), done)
			}
			if got := child(); got != want {
				t.Errorf("the child has %q, want %q", got, want)
			}
		})
	}
}
