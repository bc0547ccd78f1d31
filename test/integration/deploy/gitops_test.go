package deploy

import (
	"fmt"
	"testing"

	lua "github.com/yuin/gopher-lua"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/cli-utils/pkg/kstatus/status"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

// testGitOps shows kstatus and the Argo CD health check a real migration in every phase.
func testGitOps(t *testing.T, h *harness.T) {
	expect := func(state string, m *harness.Migration, wantKstatus status.Status, wantArgo string) {
		t.Helper()
		object := &unstructured.Unstructured{Object: must(runtime.DefaultUnstructuredConverter.ToUnstructured(m))(t)}
		if got := must(status.Compute(object))(t); got.Status != wantKstatus {
			t.Errorf("%s: kstatus says %s (%s), want %s", state, got.Status, got.Message, wantKstatus)
		}
		if got, message := argoHealth(t, object); got != wantArgo || message == "" {
			t.Errorf("%s: Argo CD says %s (%q), want %s and a message", state, got, message, wantArgo)
		}
	}
	edit := func(name, patch string) *harness.Migration {
		return must(h.SVM.Patch(t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}))(t)
	}

	const name = "gitops"
	slowly := slowSpec(h)
	created := must(h.SVM.Create(t.Context(), &harness.Migration{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: slowly}, metav1.CreateOptions{}))(t)
	expect("just created", created, status.InProgressStatus, "Progressing")
	expect("running", h.WaitPhase(name, svmv1.PhaseRunning), status.InProgressStatus, "Progressing")

	queued := h.Submit(slowly)
	expect("queued", h.WaitPhase(queued, svmv1.PhasePending), status.InProgressStatus, "Progressing")
	h.Must(h.SVM.Delete(t.Context(), queued, metav1.DeleteOptions{}))

	edit(name, `{"spec":{"suspend":true}}`)
	expect("suspended", h.WaitPhase(name, svmv1.PhaseSuspended), status.InProgressStatus, "Suspended")
	expect("just resumed", edit(name, `{"spec":{"suspend":false,"maxQPS":0}}`), status.InProgressStatus, "Progressing")
	expect("succeeded", h.WaitPhase(name, svmv1.PhaseSucceeded), status.CurrentStatus, "Healthy")

	// A later edit must not leave a finished migration looking unfinished for ever.
	generation := edit(name, `{"spec":{"maxQPS":5}}`).Generation
	h.Kubectl("wait", "svm/"+name, fmt.Sprint("--for=jsonpath={.status.observedGeneration}=", generation), "--timeout="+harness.Timeout.String())
	expect("edited after its success", h.WaitPhase(name, svmv1.PhaseSucceeded), status.CurrentStatus, "Healthy")

	failed := h.Submit(svmv1.StorageVersionMigrationSpec{Resource: svmv1.Resource{Group: "authentication.k8s.io", Resource: "tokenreviews"}})
	expect("failed", h.WaitPhase(failed, svmv1.PhaseFailed), status.FailedStatus, "Degraded")
	h.Must(h.SVM.Delete(t.Context(), failed, metav1.DeleteOptions{}))
}

// argoHealth runs the script as Argo CD does: on gopher-lua, with the base library and the object in obj.
func argoHealth(t *testing.T, object *unstructured.Unstructured) (health, message string) {
	t.Helper()
	state := lua.NewState(lua.Options{SkipOpenLibs: true})
	defer state.Close()
	lua.OpenBase(state)
	state.SetGlobal("obj", toLua(state, object.Object))
	if err := state.DoString(repoFile(t, "deploy/argocd/health.lua")); err != nil {
		t.Fatal(err)
	}
	result := state.CheckTable(-1)
	return lua.LVAsString(result.RawGetString("status")), lua.LVAsString(result.RawGetString("message"))
}

func toLua(state *lua.LState, value any) lua.LValue {
	switch value := value.(type) {
	case string:
		return lua.LString(value)
	case int64:
		return lua.LNumber(value)
	case bool:
		return lua.LBool(value)
	case []any:
		list := state.NewTable()
		for _, item := range value {
			list.Append(toLua(state, item))
		}
		return list
	case map[string]any:
		fields := state.NewTable()
		for name, field := range value {
			fields.RawSetString(name, toLua(state, field))
		}
		return fields
	}
	return lua.LNil
}
