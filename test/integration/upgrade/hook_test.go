package upgrade

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/test/harness"
)

// hook returns the shipped Job and its role, with the changes that the docs ask for.
func (a app) hook() string {
	path, err := harness.RepoPath("deploy", "examples", "prepare-hook.yaml")
	a.Must(err)
	text, err := os.ReadFile(path)
	a.Must(err)
	return strings.NewReplacer("example.com", a.widgets.Group, "example-system", a.namespace, "example-prepare", a.namespace).Replace(string(text))
}

// inReadOnlyRoot takes the root folder and a command. The libraries are for a test binary, which unlike a release's is not static.
const inReadOnlyRoot = `root=$1; shift
mount --rbind "$root" "$root"
for dir in /lib /lib64; do [ ! -d $dir ] || { mkdir -p "$root$dir"; mount --rbind $dir "$root$dir"; }; done
mount --bind "$PLUGIN" "$root/kubectl-svm"
mount -o remount,bind,ro "$root"
! touch "$root/writable" 2>/dev/null || exit 99
exec chroot "$root" "$@"`

// runPod does a kubelet's work: it gives a container its volume, its ServiceAccount and the API server's address, and nothing else.
func (a app) runPod(pod corev1.PodSpec) harness.Result {
	container := pod.Containers[0]
	root := a.t.TempDir()
	account := filepath.Join(root, "var/run/secrets/kubernetes.io/serviceaccount")
	a.write(account, "token", a.ServiceAccountConfig(a.namespace, pod.ServiceAccountName).BearerToken)
	a.write(account, "ca.crt", string(a.CA))
	a.write(account, "namespace", a.namespace)
	a.write(root, "kubectl-svm", "")

	files, err := a.Kube.CoreV1().ConfigMaps(a.namespace).Get(a.t.Context(), pod.Volumes[0].ConfigMap.Name, metav1.GetOptions{})
	a.Must(err)
	volume := filepath.Join(root, container.VolumeMounts[0].MountPath)
	for name, text := range files.Data {
		a.write(volume, "..2026_01_01/"+name, text)
		a.Must(os.Symlink("..data/"+name, filepath.Join(volume, name)))
	}
	a.Must(os.Symlink("..2026_01_01", filepath.Join(volume, "..data")))

	plugin, err := harness.PluginBinary()
	a.Must(err)
	server, err := url.Parse(a.Config.Host)
	a.Must(err)
	inNamespace := []string{"--map-root-user", "--mount", "sh", "-ec", inReadOnlyRoot, "sh", root}
	cmd := exec.Command("unshare", slices.Concat(inNamespace, container.Command, container.Args)...)
	cmd.Env = []string{
		"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "PLUGIN=" + plugin, "HOME=/",
		"KUBERNETES_SERVICE_HOST=" + server.Hostname(), "KUBERNETES_SERVICE_PORT=" + server.Port(),
	}
	return a.Wait(a.Adopt(a.StartProcess(container.Name, cmd)))
}

// runJob does the Job controller's work, for the next Job that has not run.
func (a app) runJob() harness.Result {
	jobs := a.Kube.BatchV1().Jobs(a.namespace)
	var job *batchv1.Job
	a.Eventually(func(ctx context.Context) (err error) {
		job, err = jobs.Get(ctx, a.namespace, metav1.GetOptions{})
		if err == nil && job.Status.StartTime != nil {
			return fmt.Errorf("the Job %s is not new", job.Name)
		}
		return err
	})
	job.Status.StartTime = new(metav1.Now())
	result := a.runPod(job.Spec.Template.Spec)
	conditions := []batchv1.JobConditionType{batchv1.JobFailureTarget, batchv1.JobFailed}
	if result.ExitCode == done {
		conditions = []batchv1.JobConditionType{batchv1.JobSuccessCriteriaMet, batchv1.JobComplete}
		job.Status.CompletionTime = new(metav1.Now())
	}
	for _, condition := range conditions {
		job.Status.Conditions = append(job.Status.Conditions, batchv1.JobCondition{Type: condition, Status: corev1.ConditionTrue})
	}
	_, err := jobs.UpdateStatus(a.t.Context(), job, metav1.UpdateOptions{})
	a.Must(err)
	return result
}

// hookedChart has CRDs as templates, the hook, and the ConfigMap as the docs print it.
func (h helm) hookedChart(crds ...*definition) string {
	templates := `{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}` + "\n---\n{{ $.Files.Get $path }}\n{{- end }}"
	chart := h.chart(templates, h.hook(), harness.CodeBlocks(h.t, "docs/tasks/crds-by-gitops.md", "yaml")[0])
	for _, crd := range crds {
		h.write(chart, "files/crds/"+crd.Name+".yaml", h.asYAML(crd))
	}
	return chart
}

// runWithHook returns the results of Helm and of its hook.
func (h helm) runWithHook(args ...string) (ofHelm, ofHook harness.Result) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { ofHelm = h.run(args...) })
	ofHook = h.runJob()
	running.Wait()
	return ofHelm, ofHook
}

// Each run of the Job's exact command takes the default settle period, so the installers share a cluster and wait together.
func TestTheHookBridgesASkippedRelease(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{NoAudit: true})
	var installers sync.WaitGroup
	defer installers.Wait()
	for _, version := range harness.HelmVersions {
		installers.Go(func() {
			t.Run("Helm "+version, func(t *testing.T) { testHookWithHelm(t, helm{appIn(t, c.For(t)), version, "secret"}) })
		})
	}
	installers.Go(func() {
		t.Run("an applier that retries", func(t *testing.T) { testHookWithApplier(t, appIn(t, c.For(t))) })
	})
}

func testHookWithHelm(t *testing.T, h helm) {
	expect(t, h.run("install", "shop", h.hookedChart(h.crd("v1*"))), done)
	h.Must(h.WaitServed(t.Context(), h.widgets.GVR("v1")))
	h.apply("v1", "one", blue)
	before := h.Snapshot(h.widgets.GVR("v1"))
	h.adopt("v1", before[h.namespace+"/one"])

	h.unchanged(func() harness.Result {
		ofHelm, ofHook := h.runWithHook("upgrade", "shop", h.hookedChart(h.crd("v3*=size")))
		expect(t, ofHook, failed, "spec.color")
		return expect(t, ofHelm, failed, "pre-upgrade")
	})

	release, added := h.crd("v3*"), h.crd("v1*")
	added.Name = "gadgets." + h.widgets.Group
	added.Spec.Names.Plural, added.Spec.Names.Singular, added.Spec.Names.Kind, added.Spec.Names.ListKind = "gadgets", "gadget", "Gadget", "GadgetList"
	ofHelm, ofHook := h.runWithHook("upgrade", "shop", h.hookedChart(release, added))
	expect(t, ofHook, done)
	expect(t, ofHelm, done)
	h.expectArrived(before, release, blueJSON)
	h.expectChildNames("v3")
	if owner := h.CRD(added.Name).Annotations["meta.helm.sh/release-name"]; owner != "shop" {
		t.Errorf("the new CRD belongs to %q", owner)
	}
	if role := h.Kubectl("get", "clusterrole", h.namespace, "--ignore-not-found"); role != "" {
		t.Errorf("the hook's role is left: %s", role)
	}

	ofHelm, ofHook = h.runWithHook("rollback", "shop", "1")
	expect(t, ofHook, done)
	expect(t, ofHelm, done)
	h.expectArrived(before, h.crd("v1*"), blueJSON)
}

func testHookWithApplier(t *testing.T, a app) {
	before := a.begin(serverSide, a.crd("v1*"))
	a.adopt("v1", before[a.namespace+"/one"])
	release := a.crd("v3*")
	a.Kubectl("create", "configmap", "example-crds", "--namespace", a.namespace, "--from-file", a.file(release))
	a.Apply(a.hook())

	accepted := make(chan error, 1)
	go func() {
		accepted <- harness.Poll(t.Context(), 2*harness.Timeout, func(ctx context.Context) error {
			time.Sleep(200 * time.Millisecond)
			return a.applyCRD(ctx, release)
		})
	}()
	expect(t, a.runJob(), done)
	a.Must(<-accepted)
	a.expectArrived(before, release, blueJSON)
	a.expectChildNames("v3")
}
