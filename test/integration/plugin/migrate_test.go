package plugin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

// refuse makes admission deny updates of the named objects, with an escape sequence in the message.
func refuse(h *harness.T, w harness.Widgets, names ...string) *harness.AdmissionWebhook {
	return h.StartAdmissionWebhook(harness.Admission{Resource: w.GVR("").GroupResource(), Validate: func(r *admissionv1.AdmissionRequest) error {
		if slices.Contains(names, r.Name) {
			return errors.New("frozen \x1b]0;title\a\u009b2J")
		}
		return nil
	}})
}

func TestOneFailureDoesNotStopTheOthers(t *testing.T) {
	t.Parallel()
	h := shared.For(t)
	good, bad := staleWidgets(h, harness.Widgets{}, 3), staleWidgets(h, harness.Widgets{}, 5)
	refuse(h, bad, harness.WidgetName(1), harness.WidgetName(3))

	result := expect(t, h.Plugin("migrate", "secrts", bad.Name(), "tokenreviews", good.Name(), noSettling), 1,
		"did you mean secrets?", "NotMigratable", `frozen \x1b]0;title`, "default/widget-000001, default/widget-000003", "Next: ")
	structured := expect(t, h.Plugin("migrate", bad.Name(), noSettling, "-o", "json"), 1, "frozen")
	if all := result.String() + structured.String(); strings.ContainsAny(all, "\x1b\a\u009b") {
		t.Errorf("a control character got through: %q", all)
	}
	h.ExpectStored(good.Prefix(), map[string]int{good.APIVersion("v2"): 3})
	h.ExpectStored(bad.Prefix(), map[string]int{bad.APIVersion("v1"): 2, bad.APIVersion("v2"): 3})
	if stored := h.CRD(bad.Name()).Status.StoredVersions; len(stored) != 2 {
		t.Errorf("storedVersions was trimmed to %v", stored)
	}
}

func TestNamesWorkAsInKubectl(t *testing.T) {
	t.Parallel()
	h := shared.For(t)
	w := h.InstallWidgets(harness.Widgets{})
	result := expect(t, h.Plugin("migrate", "secret,Secrets", "deploy", "deployments.v1.apps", "Widget."+w.Group, "absent.example.org",
		"--ignore-not-found", "--dry-run", noSettling, "-o", "yaml"), 0)
	got := harness.Decode[migrations](t, result)
	var resources []string
	for _, m := range got.Migrations {
		resources = append(resources, m.Resource)
	}
	if !slices.Equal(resources, []string{"secrets", "deployments.apps", w.Name()}) || len(got.Skipped) != 1 {
		t.Error(result)
	}
	expect(t, h.Plugin("migrate", "--group", "absent.example.org"), 1, "absent.example.org")
	expect(t, h.Plugin("__complete", "migrate", "daemon"), 0, "daemonsets.apps\n")
}

func TestNamespaceLimitsTheRunAndKeepsStoredVersions(t *testing.T) {
	t.Parallel()
	h := shared.For(t)
	w, other := h.InstallWidgets(harness.Widgets{}), harness.UniqueName("ns")
	h.SeedWidgets(w, "default", 2)
	h.SeedWidgets(w, other, 3)
	h.SetStorageVersion(w, "v2")

	expect(t, h.Plugin("migrate", "--group", w.Group, "-n", other, noSettling), 0)
	h.ExpectStored(w.Prefix(), map[string]int{w.APIVersion("v1"): 2, w.APIVersion("v2"): 3})
	expect(t, h.Plugin("status", "--exit-code"), 1, w.Name())
}

func TestUnservedCRDIsNeverPassedOverInSilence(t *testing.T) {
	t.Parallel()
	h := shared.For(t)
	w := staleWidgets(h, harness.Widgets{}, 1)
	h.UpdateCRD(w.Name(), func(crd *apiextensionsv1.CustomResourceDefinition) {
		crd.Spec.Versions[0].Served, crd.Spec.Versions[1].Served = false, false
	})
	h.Eventually(func(context.Context) error {
		if groups := h.Kubectl("api-versions"); strings.Contains(groups, w.Group) {
			return errors.New("still in discovery")
		}
		return nil
	})
	expect(t, h.Plugin("migrate", w.Name(), "--ignore-not-found"), 1, "serves no version")
	expect(t, h.Plugin("migrate", "--group", w.Group), 0, "Left out", "the CRD serves no version")
}

func TestMissingPermissionsAreNamedBeforeAnyWrite(t *testing.T) {
	t.Parallel()
	h := shared.For(t)
	w := staleWidgets(h, harness.Widgets{}, 2)
	objects, definitions := rule(w.Group, "widgets", "get", "list", "patch"), rule(apiextensionsv1.GroupName, "customresourcedefinitions", "get")

	expect(t, h.PluginAs(userWith(t, h, objects, definitions), "migrate", w.Name(), "configmaps", noSettling), 1,
		"patch customresourcedefinitions.apiextensions.k8s.io/status", "get configmaps, list configmaps, patch configmaps")
	h.ExpectStored(w.Prefix(), map[string]int{w.APIVersion("v1"): 2})

	least := userWith(t, h, objects, definitions, rule(apiextensionsv1.GroupName, "customresourcedefinitions/status", "patch"))
	expect(t, h.PluginAs(least, "migrate", w.Name(), noSettling, "--min-assurance=Assumed"), 0, string(svmv1.AssuranceAssumed))
	h.ExpectStored(w.Prefix(), map[string]int{w.APIVersion("v2"): 2})
}

func TestInterruptedRunCarriesOnWithoutRedoingWork(t *testing.T) {
	t.Parallel()
	const n = harness.SlowObjects
	h := shared.For(t)
	small, large := staleWidgets(h, harness.Widgets{}, 1), staleWidgets(h, harness.Widgets{}, n)
	user := harness.UniqueName("user")
	config := h.UserConfig(user, "system:masters")

	running := h.StartPlugin(config, "migrate", small.Name(), large.Name(), "--max-qps=1", "--max-in-flight=1", noSettling, "-o", "json")
	h.EventuallyWhile(running, func(ctx context.Context) error {
		forms, err := h.Cluster.Forms(ctx, large.Prefix())
		if forms[large.APIVersion("v2")] < 5 || !strings.Contains(running.Logs(), "Succeeded") {
			return errors.Join(err, fmt.Errorf("stored: %v", forms))
		}
		return nil
	})
	h.Must(running.Signal(os.Interrupt))
	next := strings.Fields(harness.Decode[migrations](t, expect(t, h.Wait(running), 130)).NextCommand)
	if len(next) < 3 || h.Forms(large.Prefix())[large.APIVersion("v1")] == 0 {
		t.Fatalf("the run was not cut short, or gave no command: %q", next)
	}

	elsewhere := harness.Via(h.StartProxy(nil).URL, config)
	expect(t, h.PluginAs(elsewhere, next[2:]...), 2, "is from a run against")
	expect(t, h.PluginAs(config, append(next[2:], "--max-qps=0")...), 0)
	h.ExpectStored(large.Prefix(), map[string]int{large.APIVersion("v2"): n})
	written := map[string]harness.AuditEntry{}
	for _, entry := range h.Audit(user) {
		path, query, _ := strings.Cut(entry.RequestURI, "?")
		if entry.Verb != "patch" || strings.Contains(query, "dryRun") || entry.ObjectRef.Resource != "widgets" || entry.ResponseStatus.Code != http.StatusOK {
			continue
		}
		if earlier, again := written[path]; again {
			t.Errorf("written twice: %+v and %+v", earlier, entry)
		}
		written[path] = entry
	}
	if len(written) < n {
		t.Errorf("the audit log has writes of only %d objects", len(written))
	}
}

func TestDeadlineFailsARunThatWaits(t *testing.T) {
	t.Parallel()
	h := shared.For(t)
	w := staleWidgets(h, harness.Widgets{}, 1)
	result := expect(t, h.Plugin("migrate", w.Name(), "--settle-period=1h", "--active-deadline-seconds=1", "-o", "json"), 1, svmv1.ReasonDeadlineExceeded, "waiting until the CRD's spec")
	h.ExpectStored(w.Prefix(), map[string]int{w.APIVersion("v1"): 1})
	_, rest, _ := strings.Cut(harness.Decode[migrations](t, result).NextCommand, "--resume=")
	h.Must(os.Remove(strings.Fields(rest)[0]))
}

func TestUnreachableClusterIsUnknown(t *testing.T) {
	t.Parallel()
	h := shared.For(t)
	proxy := h.StartProxy(nil)
	proxy.Down()
	config := harness.Via(proxy.URL, h.Config)
	crd := writeCRD(h, harness.Widgets{Group: "example.com"}.CRD("v1"))
	for _, args := range [][]string{{"status"}, {"migrate", "secrets", "--ignore-not-found"}, {"wait", "a"}, {"check", "-f", crd}} {
		result := expect(t, h.PluginAs(config, args...), 3, "connection refused")
		if strings.Count(result.Stderr, "\n") != 1 || !strings.Contains(result.Stderr, "the cluster") {
			t.Errorf("%s: want one line that is about the cluster, got %s", args[0], result)
		}
	}
}
