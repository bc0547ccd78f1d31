package upgrade

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/test/harness"
)

type helm struct {
	app
	version, driver string
}

func eachHelm(t *testing.T, test func(*testing.T, helm)) {
	t.Parallel()
	for i, driver := range []string{"configmap", "secret"} {
		version := harness.HelmVersions[i]
		t.Run(version, func(t *testing.T) { test(t, helm{newApp(t), version, driver}) })
	}
}

func (h helm) run(args ...string) harness.Result {
	shell := harness.Shell{Cluster: h.Cluster, Config: h.view, Helm: h.version, Env: []string{"HELM_DRIVER=" + h.driver}}
	result, err := shell.Run(h.t.Context(), "helm --namespace "+h.namespace+" "+strings.Join(args, " "))
	h.Must(err)
	return result
}

// rendered returns a file with the output of helm template.
func (h helm) rendered(release, chart string, flags ...string) string {
	result := expect(h.t, h.run(append([]string{"template", release, chart, "--include-crds"}, flags...)...), done)
	return h.WriteFile("chart-*.yaml", []byte(result.Stdout))
}

// chart is named after the test, since other tests' releases are in the same cluster.
func (h helm) chart(templates ...string) string {
	dir := h.t.TempDir()
	h.write(dir, "Chart.yaml", "{apiVersion: v2, name: "+h.namespace+", version: 1.0.0}")
	for i, text := range templates {
		h.write(dir, fmt.Sprintf("templates/%d.yaml", i), text)
	}
	return dir
}

func (a app) write(dir, name, text string) string {
	path := filepath.Join(dir, name)
	a.Must(os.MkdirAll(filepath.Dir(path), 0o700))
	a.Must(os.WriteFile(path, []byte(text), 0o600))
	return dir
}

// widgetChart has a Widget, and another as a hook.
func (h helm) widgetChart(version, spec string) string {
	return h.chart(h.manifest(version, "one", spec), "apiVersion: "+h.widgets.APIVersion(version)+
		"\nkind: Widget\nmetadata: {name: hook, annotations: {helm.sh/hook: 'pre-rollback,pre-delete'}}\n")
}

func (h helm) expectWorks(version string) {
	h.t.Helper()
	expect(h.t, h.run("upgrade", "shop", h.widgetChart(version, "{size: 3}")), done)
	expect(h.t, h.run("rollback", "shop", "1"), done)
	if spec := asJSON(h.app, h.Snapshot(h.widgets.GVR(version))[h.namespace+"/one"].Object["spec"]); spec != map[string]string{"v2": blueJSON, "v3": shadeJSON}[version] {
		h.t.Errorf("after the rollback, the Widget has %s", spec)
	}
	expect(h.t, h.run("uninstall", "shop"), done)
	if left := h.Snapshot(h.widgets.GVR(version)); left[h.namespace+"/one"] != nil || left[h.namespace+"/hook"] == nil {
		h.t.Errorf("the Widget is left, or the hook has not run: %v", left)
	}
}

func (h helm) installTwice() {
	h.install(serverSide, h.crd("v1*"))
	expect(h.t, h.run("install", "shop", h.widgetChart("v1", blue)), done)
	expect(h.t, h.run("upgrade", "shop", h.widgetChart("v1", "{size: 2, color: red}")), done)
}

func TestHelmWorksAfterAnUpgrade(t *testing.T) {
	eachHelm(t, func(t *testing.T, h helm) {
		h.installTwice()
		release := h.crd("v3*=size,shade v4=size,shade", h.renaming())
		expect(t, h.Plugin("check", "-f", h.file(release), "--call-webhook"), failed, "Helm release "+h.namespace+"/shop", "2 records of Helm")
		h.expectSaved(expect(t, h.upgrade(release, "-o=json", h.keep()), done), "sh.helm.release.v1.shop.v1", "sh.helm.release.v1.shop.v2")
		h.expectWorks("v3")
	})
}

func TestHelmWorksAfterARepair(t *testing.T) {
	eachHelm(t, func(t *testing.T, h helm) {
		h.installTwice()
		h.install(serverSide, h.crd("v1 v2*"))
		expect(t, h.Plugin("migrate", h.widgets.Name(), "--settle-period=2s"), done)
		h.install(serverSide, h.crd("v2*"))
		h.awaitError("could not find", h.list("v1"))
		expect(t, h.run("upgrade", "shop", h.widgetChart("v2", blue)), failed, "no matches for kind")
		expect(t, h.Plugin("status"), done, h.namespace+"/shop", "kubectl svm repair "+h.widgets.Name())
		expect(t, h.repair(), done, "Repaired 1 CRD")
		h.expectWorks("v2")
	})
}

func TestHelmGoesOnInstallingTheCRD(t *testing.T) {
	eachHelm(t, func(t *testing.T, h helm) {
		expect(t, h.run("install", "crds", h.chart(h.asYAML(h.crd("v1*")))), done)
		h.Must(h.WaitServed(t.Context(), h.widgets.GVR("v1")))
		h.apply("v1", "one", blue)
		before, release := h.Snapshot(h.widgets.GVR("v1")), h.crd("v2*")
		expect(t, h.upgrade(release), done)
		for _, later := range []*definition{release, h.crd("v2* v3=size,color,spare")} {
			expect(t, h.run("upgrade", "crds", h.chart(h.asYAML(later))), done)
			h.expectArrived(before, later, blueJSON)
		}
		expect(t, h.run("rollback", "crds", "1"), done)
		h.expectArrived(before, release, blueJSON)
	})
}

func TestChildrenAreCollected(t *testing.T) {
	t.Parallel()
	h := harness.New(t, harness.Options{NoAudit: true})
	upgraded, repaired, broken := appIn(t, h), appIn(t, h), appIn(t, h)
	for _, a := range []app{upgraded, repaired, broken} {
		a.adopt("v1", a.begin(serverSide, a.crd("v1*"))[a.namespace+"/one"])
	}
	expect(t, h.Plugin("check", "-f", upgraded.file(upgraded.crd("v2*"))), failed, "never garbage-collected", "configmaps "+upgraded.namespace+"/child")
	expect(t, upgraded.upgrade(upgraded.crd("v2*")), done)
	for _, a := range []app{repaired, broken} {
		a.install(serverSide, a.crd("v1 v2*"))
	}
	expect(t, h.Plugin("migrate", "--stale", "--settle-period=2s"), done)
	for _, a := range []app{repaired, broken} {
		a.install(serverSide, a.crd("v2*"))
	}
	expect(t, h.Plugin("status"), done, "never garbage-collected", "kubectl svm repair "+repaired.widgets.Name())
	expect(t, repaired.repair(), done)

	h.Adopt(h.StartGarbageCollector(t.Context()))
	for _, a := range []app{broken, upgraded, repaired} {
		h.Kubectl("delete", a.widgets.Name(), "one", "-n", a.namespace)
	}
	for _, a := range []app{upgraded, repaired} {
		h.Eventually(func(ctx context.Context) error {
			if _, err := h.Kube.CoreV1().ConfigMaps(a.namespace).Get(ctx, "child", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
				return fmt.Errorf("the child is still there: %w", err)
			}
			return nil
		})
	}
	broken.expectChildNames("v1")
}
