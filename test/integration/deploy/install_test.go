package deploy

import (
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

const widgetCount = 20

// staleWidgets installs a CRD whose objects are all stored in a version that is no longer current.
func staleWidgets(h *harness.T, group string) harness.Widgets {
	w := h.InstallWidgets(harness.Widgets{Group: group})
	h.SeedWidgets(w, "default", widgetCount)
	h.SetStorageVersion(w, "v2")
	return w
}

// slowSpec returns a migration that stays Running until the test lifts its limit.
func slowSpec(h *harness.T) svmv1.StorageVersionMigrationSpec {
	w := h.InstallWidgets(harness.Widgets{})
	h.SeedWidgets(w, "default", harness.SlowObjects)
	h.SetStorageVersion(w, "v2")
	spec := harness.SpecFor(w.GVR("v2"))
	spec.MaxQPS = 1
	return spec
}

func expectMigrated(t *testing.T, h *harness.T, w harness.Widgets) {
	t.Helper()
	h.ExpectStored(w.Prefix(), map[string]int{w.APIVersion("v2"): widgetCount})
	if stored := h.CRD(w.Name()).Status.StoredVersions; !slices.Equal(stored, []string{"v2"}) {
		t.Errorf("storedVersions is %v", stored)
	}
}

// startDeployment runs the replicas of the Deployment that the API server holds.
func startDeployment(t *testing.T, h *harness.T, namespace string, flags ...string) []replica {
	t.Helper()
	h.Must(h.WaitServed(t.Context(), harness.Migrations))
	deployment := must(h.Kube.AppsV1().Deployments(namespace).Get(t.Context(), "svm-controller", metav1.GetOptions{}))(t)
	pod := deployment.Spec.Template.Spec
	h.Must(admit(t, h, namespace, pod))
	flags = append(flags, kubeconfigFlag(h, namespace, pod.ServiceAccountName))
	var replicas []replica
	for range *deployment.Spec.Replicas {
		replicas = append(replicas, startReplica(t, h, pod.Containers[0], flags...))
	}
	return replicas
}

func TestInstallManifestMainPath(t *testing.T) {
	t.Parallel()
	r := theRelease(t)
	h := harness.New(t, harness.Options{Encryption: harness.EncryptSecrets("k1"), NoAudit: true})
	h.Kubectl("apply", "--warnings-as-errors", "-f", r.path("dist", "install.yaml"))
	h.Kubectl("apply", "--warnings-as-errors", "-k", repoPath(t, "deploy/network-policy"))

	pod := typed[appsv1.Deployment](t, parse(t, r.file(t, "install.yaml")), "Deployment/svm-controller").Spec.Template.Spec
	pod.SecurityContext = nil
	if err := admit(t, h, harness.ControllerNamespace, pod); err == nil || !strings.Contains(err.Error(), "restricted") {
		t.Errorf("the namespace does not enforce the restricted standard: %v", err)
	}
	replicas := startDeployment(t, h, harness.ControllerNamespace, "--controllers=*,references-controller")
	if len(replicas) != 2 {
		t.Fatalf("%d replicas are ready, want a leader and a standby", len(replicas))
	}

	step := func(name string, test func(*testing.T, *harness.T)) {
		t.Run(name, func(t *testing.T) { test(t, h.For(t)) })
	}
	step("flow control", func(t *testing.T, h *harness.T) {
		testFlowControl(t, h, harness.ControllerNamespace, pod.ServiceAccountName)
	})
	step("gitops", testGitOps)
	step("upgrade hook", testUpgradeHook)
	step("plugin archive", testPluginArchive)
	step("monitoring", func(t *testing.T, h *harness.T) { testMonitoring(t, h, replicas) })
	for _, replica := range replicas {
		replica.Kill()
	}
	step("static pod", testStaticPod)
}

func testUpgradeHook(t *testing.T, h *harness.T) {
	text := repoFile(t, "deploy/examples/upgrade-hook.yaml")
	job := typed[batchv1.Job](t, parse(t, text), "Job/example-migrate")
	pod := job.Spec.Template.Spec
	createRestrictedNamespace(h, job.Namespace)
	h.Apply(text)
	h.Must(admit(t, h, job.Namespace, pod))

	w := staleWidgets(h, "example.com")
	process := startContainer(t, h, pod.Containers[0], kubeconfigFlag(h, job.Namespace, pod.ServiceAccountName), "--settle-period=1s")
	if result := h.Wait(process); result.ExitCode != 0 {
		t.Fatal(result)
	}
	expectMigrated(t, h, w)
}

func testPluginArchive(t *testing.T, h *harness.T) {
	dir := t.TempDir()
	h.Must(untar(theRelease(t).path("dist", "kubectl-svm_"+version+"_linux_amd64.tar.gz"), dir))
	w := staleWidgets(h, "")

	kubectl := must(harness.KubernetesBinary(t.Context(), "kubectl"))(t)
	must(run("env", "-i", "PATH="+dir, "HOME="+dir, "KUBECONFIG="+h.Kubeconfig,
		kubectl, "svm", "migrate", w.Name(), "--settle-period=1s"))(t)
	expectMigrated(t, h, w)
}

func testStaticPod(t *testing.T, h *harness.T) {
	pod := typed[corev1.Pod](t, parse(t, repoFile(t, "deploy/examples/static-pod.yaml")), "Pod/svm-controller")
	h.Must(admit(t, h, pod.Namespace, pod.Spec))
	container := pod.Spec.Containers[0]
	for _, arg := range container.Args {
		_, path, _ := strings.Cut(arg, "=")
		mounted := slices.ContainsFunc(container.VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath == path })
		if strings.HasPrefix(path, "/") && !mounted {
			t.Errorf("%s names a file that is not mounted", arg)
		}
	}

	// The replicas before this one were killed, and their Lease would take time to expire.
	h.Kubectl("delete", "lease", "svm-controller", "--namespace", harness.ControllerNamespace, "--ignore-not-found")
	startReplica(t, h, container, "--kubeconfig="+h.WriteKubeconfig(h.UserConfig(harness.ControllerUser)),
		"--etcd-servers="+h.EtcdURL, "--etcd-cafile=", "--etcd-certfile=", "--etcd-keyfile=")
	w := staleWidgets(h, "")
	done := h.Migrate(harness.SpecFor(w.GVR("v2")))
	expectMigrated(t, h, w)
	if done.Status.Assurance != svmv1.AssuranceVerified {
		t.Errorf("want Verified, got %+v", done.Status)
	}
}
