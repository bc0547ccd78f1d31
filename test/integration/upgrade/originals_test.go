package upgrade

import (
	"context"
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/svm-controller/svm-controller/test/harness"
)

var savingIn = regexp.MustCompile(`Saving the originals in (\S+)`)

func (a app) expectNoCopiesLeft(result harness.Result) {
	a.t.Helper()
	folder := savingIn.FindStringSubmatch(result.Stderr)
	if folder == nil {
		a.t.Fatalf("nothing was saved: %s", result)
	}
	if _, err := os.Stat(folder[1]); !errors.Is(err, os.ErrNotExist) || strings.Contains(result.Stdout, folder[1]) {
		a.t.Fatalf("%s is still there, or is named (%v): %s", folder[1], err, result)
	}
}

func TestASuccessThatLostNothingLeavesNoCopies(t *testing.T) {
	a := newApp(t)
	a.begin(serverSide, a.crd("v1*"))
	a.record("v1")
	a.expectNoCopiesLeft(expect(t, a.upgrade(a.crd("v2*"), allowLoss), done))
	a.strand(a.crd("v2 v3*"), a.crd("v3*"))
	a.expectNoCopiesLeft(expect(t, a.repair(), done))
}

func TestTheHookExampleCanMigrateSaveAndCheck(t *testing.T) {
	a := newApp(t)
	example, err := os.ReadFile(inRepo(t, "deploy/examples/upgrade-hook.yaml"))
	a.Must(err)
	text := strings.NewReplacer("example.com", a.widgets.Group, "example-system", a.namespace).Replace(string(example))
	a.Apply(text)
	var job batchv1.Job
	a.Must(yaml.Unmarshal([]byte(text), &job))
	pod := job.Spec.Template.Spec
	container, volume := pod.Containers[0], t.TempDir()

	claim, err := a.Kube.CoreV1().PersistentVolumeClaims(a.namespace).Get(t.Context(), pod.Volumes[0].PersistentVolumeClaim.ClaimName, metav1.GetOptions{})
	a.Must(err)
	if claim.Annotations["helm.sh/resource-policy"] != "keep" || claim.Annotations["helm.sh/hook"] != "" || pod.SecurityContext.FSGroup == nil {
		t.Fatalf("the copies would not outlive the release, or the volume is not writable: %v", claim.Annotations)
	}
	account := harness.Via(a.view.Host, a.ServiceAccountConfig(a.namespace, pod.ServiceAccountName))
	run := func(flags ...string) harness.Result {
		args := strings.ReplaceAll(strings.Join(container.Args, " "), "="+container.VolumeMounts[0].MountPath, "="+volume)
		cmd, err := a.PluginCommand(account, append(strings.Fields(args), append(flags, "--settle-period=2s")...)...)
		a.Must(err)
		cmd.Env = append(cmd.Env, "HOME=/proc", "XDG_STATE_HOME=") // As read-only as the container's root.
		return a.Wait(a.Adopt(a.StartProcess("hook", cmd)))
	}

	a.begin(serverSide, a.crd("v1*"))
	a.install(serverSide, a.crd("v1 v2*=size"))
	expect(t, run(), failed, "spec.color")
	expect(t, run("--pruning=Allow"), done, "Agreed")
	a.expectFolderHas(volume, `"color":"blue"`)
	a.ExpectStored(a.widgets.Prefix(), map[string]int{a.widgets.APIVersion("v2"): 2})

	a.Kubectl("create", "clusterrolebinding", a.namespace, "--clusterrole=example-check", "--serviceaccount="+a.namespace+":"+pod.ServiceAccountName)
	a.Eventually(func(ctx context.Context) error {
		_, err := a.Cluster.Kubectl(ctx, "auth", "can-i", "list", "secrets", "--as=system:serviceaccount:"+a.namespace+":"+pod.ServiceAccountName)
		return err
	})
	expect(t, a.PluginAs(account, "check", "-f", a.file(a.crd("v2*=size"))), done)
}
