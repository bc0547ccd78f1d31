package deploy

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

const optionalObjects = "--set=networkPolicy.enabled=true,serviceMonitor.enabled=true,prometheusRule.enabled=true,dashboard.enabled=true,guard.enabled=true"

func TestChartMatchesKustomize(t *testing.T) {
	t.Parallel()
	chart := repoPath(t, "deploy/chart")
	must(helm(t, "lint", "--strict", chart, optionalObjects))(t)
	got := parse(t, must(helm(t, "template", "svm", chart, "--namespace=svm-system", optionalObjects, "--set=crds.keep=false"))(t))
	want := parse(t, strings.Join([]string{
		kustomize(t, "deploy/base"), kustomize(t, "deploy/network-policy"), kustomize(t, "deploy/monitoring"), kustomize(t, "deploy/guard"),
	}, "---\n"))
	delete(want, "Namespace/svm-system") // Helm needs it to exist first

	for _, objects := range []manifests{got, want} {
		for _, object := range objects {
			object.SetLabels(nil)
		}
		unstructured.RemoveNestedField(objects["Deployment/svm-controller"].Object, "spec", "template", "metadata", "labels")
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("the chart differs from the kustomize folders (-kustomize +chart):\n%s", diff)
	}
}

func TestTheAlertOnAKeysAgeIsOffUnlessAnAgeIsGiven(t *testing.T) {
	t.Parallel()
	render := func(settings string) string {
		return must(helm(t, "template", "svm", repoPath(t, "deploy/chart"), "--set=prometheusRule.enabled=true"+settings))(t)
	}
	if strings.Contains(render(""), "SVMWriteKeyTooOld") {
		t.Error("the alert is on by default")
	}
	rendered := strings.Join(strings.Fields(render(",prometheusRule.maxKeyAgeDays=30")), " ")
	if !strings.Contains(rendered, "86400 > 30") || !strings.Contains(rendered, "SVMNoLeader") {
		t.Errorf("got %s", rendered)
	}
}

func TestChartRefusesBadValues(t *testing.T) {
	t.Parallel()
	for setting, want := range map[string]string{
		"replicas=3":                       "replicas",
		"controllers={auto-trigger}":       "controllers",
		"image.digest=abc":                 "digest",
		"guard.deletionSelector.team=data": "team",
		"port=0":                           "port",
		"rbac.migrate[0].resources={pods}": "apiGroups",
	} {
		_, err := helm(t, "template", "svm", repoPath(t, "deploy/chart"), "--set", setting)
		if err == nil {
			t.Errorf("%s was accepted", setting)
		} else if _, reason, _ := strings.Cut(err.Error(), "schema"); !strings.Contains(reason, want) {
			t.Errorf("%s: the error does not name %s: %v", setting, want, err)
		}
	}
}

// TestChartInstall moves everything that values can move, and then migrates with it.
func TestChartInstall(t *testing.T) {
	t.Parallel()
	const namespace = "platform"
	chart := theRelease(t).path("dist", "svm-controller-1.2.3.tgz")
	h := harness.New(t, harness.Options{NoAudit: true})
	createRestrictedNamespace(h, namespace)
	inCluster := func(namespace string, args ...string) (string, error) {
		return helm(t, append(args, "--kubeconfig", h.Kubeconfig, "--namespace", namespace)...)
	}
	must(inCluster(namespace, "install", "svm", chart))(t)
	must(inCluster(namespace, "upgrade", "svm", chart, "--values", repoPath(t, "test/integration/deploy/testdata/values.yaml")))(t)
	if _, err := inCluster("default", "install", "second", chart); err == nil || !strings.Contains(err.Error(), "cannot be imported") {
		t.Errorf("a second release was not refused: %v", err)
	}
	expectValuesApplied(t, must(h.Kube.AppsV1().Deployments(namespace).Get(t.Context(), "svm-controller", metav1.GetOptions{}))(t))

	startDeployment(t, h, namespace)
	testFlowControl(t, h, namespace, "migrator")
	// Nothing is submitted: the values turn the automatic trigger on.
	w := staleWidgets(h, "automatic.example.com")
	h.Kubectl("wait", "crd/"+w.Name(), "--for=jsonpath={.status.storedVersions[0]}=v2", "--timeout="+harness.Timeout.String())
	expectMigrated(t, h, w)

	h.SeedSecrets("default", 1, 16)
	refused := h.WaitPhase(h.Submit(harness.SpecFor(harness.Secrets)), svmv1.PhaseFailed)
	if reason := meta.FindStatusCondition(refused.Status.Conditions, svmv1.ConditionFailed).Reason; reason != svmv1.ReasonForbidden {
		t.Errorf("Secrets are outside rbac.migrate, but their migration failed as %s", reason)
	}

	must(inCluster(namespace, "uninstall", "svm"))(t)
	if left := h.Kubectl("get", "crd,clusterrole,clusterrolebinding,flowschema,prioritylevelconfiguration,role,rolebinding,deployment",
		"--all-namespaces", "--selector=team=storage", "--output=name"); strings.TrimSpace(left) !=
		"customresourcedefinition.apiextensions.k8s.io/storageversionmigrations.svm.dev" {
		t.Errorf("want only the CRD to be kept, got:\n%s", left)
	}
}

func expectValuesApplied(t *testing.T, deployment *appsv1.Deployment) {
	t.Helper()
	template := deployment.Spec.Template
	pod, container := template.Spec, template.Spec.Containers[0]
	for value, applied := range map[string]bool{
		"image":                     container.Image == "mirror.example/svm:v9@sha256:"+strings.Repeat("0123456789abcdef", 4),
		"imagePullSecrets":          len(pod.ImagePullSecrets) == 1,
		"extraArgs":                 container.Args[len(container.Args)-1] == "--kube-api-qps=500",
		"extraEnv":                  len(container.Env) == 1,
		"extraVolumeMounts":         len(container.VolumeMounts) == 1,
		"port":                      container.Ports[0].ContainerPort == 8443,
		"serviceAccount":            pod.ServiceAccountName == "migrator",
		"resources":                 container.Resources.Limits.Memory().String() == "1Gi",
		"podLabels":                 template.Labels["tier"] == "control",
		"podAnnotations":            template.Annotations["note"] == "kept",
		"priorityClassName":         pod.PriorityClassName == "system-cluster-critical",
		"nodeSelector":              pod.NodeSelector["pool"] == "system",
		"tolerations":               len(pod.Tolerations) == 1,
		"affinity":                  pod.Affinity != nil,
		"topologySpreadConstraints": pod.TopologySpreadConstraints[0].TopologyKey == corev1.LabelTopologyZone,
	} {
		if !applied {
			t.Errorf("the value %s had no effect", value)
		}
	}
}
