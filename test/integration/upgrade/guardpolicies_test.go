package upgrade

import (
	"context"
	"fmt"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/test/harness"
)

func installGuard(h *harness.T) {
	guard, err := harness.RepoPath("deploy", "guard")
	h.Must(err)
	h.Kubectl("apply", "--warnings-as-errors", "-k", guard)
}

func (a app) tryKubectl(args ...string) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := a.Cluster.Kubectl(ctx, args...)
		return err
	}
}

func (a app) awaitGuard() {
	a.awaitError("svm.dev/allow-deletion=true", a.tryKubectl("delete", "crd", a.widgets.Name(), "--dry-run=server"))
}

func TestLongMainPathTheGuard(t *testing.T) {
	t.Parallel()
	h := harness.New(t, harness.Options{NoAudit: true})
	a, unguarded := appIn(t, h), appIn(t, h)
	name := a.widgets.Name()
	follow := func(refusal error, command string) {
		t.Helper()
		_, advice, found := strings.Cut(fmt.Sprint(refusal), ": "+command)
		if !found || !strings.Contains(refusal.Error(), "forbidden") {
			t.Fatalf("want Forbidden, and the command %s: %v", command, refusal)
		}
		advice, _, _ = strings.Cut(advice, "\n")
		result, err := harness.Shell{Cluster: h.Cluster, Config: h.Config}.Run(t.Context(), strings.Replace(command+advice, "migrate", "migrate --settle-period=2s", 1))
		h.Must(err)
		expect(t, result, done)
	}

	// What it is for.
	unguarded.begin("", unguarded.crd("v1*"))
	_ = unguarded.tryKubectl("apply", "--force", "-f", unguarded.file(unguarded.crd("v2*")))(t.Context()) // It may not wait for its deletion.
	h.Eventually(func(ctx context.Context) error {
		return h.Cluster.ExpectStored(ctx, unguarded.widgets.Prefix(), map[string]int{})
	})

	before := a.begin("", a.crd("v1*"))
	installGuard(h)
	a.awaitGuard()
	forced := a.tryKubectl("apply", "--force", "-f", a.file(a.crd("v2*")))(t.Context())
	crds := h.Extensions.ApiextensionsV1().CustomResourceDefinitions()
	if err := crds.DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}); !apierrors.IsForbidden(err) {
		t.Errorf("deleting all CRDs gave %v", err)
	}

	a.install("", a.crd("v1 v2*"))
	const trim = `{"status":{"storedVersions":["v2"]}}`
	byPatch := []string{"patch", "crd", name, "--subresource=status", "--type=merge", "-p", trim}
	a.awaitError("kubectl svm migrate", a.tryKubectl(append(byPatch, "--dry-run=server")...))
	trimmed := a.CRD(name)
	trimmed.TypeMeta = a.crd("").TypeMeta
	trimmed.ManagedFields = nil
	trimmed.Status.StoredVersions = []string{"v2"}
	file := a.WriteFile("crd-*.json", []byte(asJSON(a, trimmed)))
	for _, args := range [][]string{
		{"replace", "--subresource=status", "-f", file},
		{"replace", "--raw=/apis/apiextensions.k8s.io/v1/customresourcedefinitions/" + name + "/status", "-f", file},
	} {
		if err := a.tryKubectl(args...)(t.Context()); !strings.Contains(fmt.Sprint(err), "kubectl svm migrate") {
			t.Fatalf("kubectl %v gave %v", args, err)
		}
	}
	h.Kubectl("patch", "crd", name, "--subresource=status", "--type=merge", "-p", `{"status":{"storedVersions":["v2","v1"]}}`)
	migrator := rest.CopyConfig(h.Config)
	migrator.UserAgent = "another-migrator"
	other, err := harness.NewClients(migrator)
	h.Must(err)
	_, err = other.Extensions.ApiextensionsV1().CustomResourceDefinitions().Patch(t.Context(), name, types.MergePatchType, []byte(trim),
		metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}, "status")
	h.Must(err)

	follow(a.tryKubectl(byPatch...)(t.Context()), "kubectl svm migrate")
	a.install("--force", a.crd("v2*"))
	a.ExpectStored(a.widgets.Prefix(), map[string]int{a.widgets.APIVersion("v2"): len(before)})
	expect(t, a.upgrade(a.crd("v3*")), done)
	a.expectArrived(before, a.crd("v3*"), blueJSON)

	follow(forced, "kubectl annotate")
	h.Kubectl("delete", "crd", name)
}

func TestTheChartNarrowsTheGuard(t *testing.T) {
	t.Parallel()
	h := harness.New(t, harness.Options{NoAudit: true})
	guarded, other := helm{appIn(t, h), harness.HelmVersions[1], "secret"}, appIn(t, h)
	guarded.install("", guarded.crd("v1*"))
	other.install("", other.crd("v1*"))
	h.Kubectl("label", "crd", guarded.widgets.Name(), "team=data")
	chart, err := harness.RepoPath("deploy", "chart")
	h.Must(err)
	h.Kubectl("apply", "-f", guarded.rendered("svm", chart, "--show-only=templates/guard.yaml", "--set=guard.enabled=true,guard.deletionSelector.matchLabels.team=data"))
	guarded.awaitGuard()
	h.Kubectl("delete", "crd", other.widgets.Name())
}
