package upgrade

import (
	"context"
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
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

func TestTheDefaultFolderTakesNothingThatEtcdEncrypts(t *testing.T) {
	t.Parallel()
	a := appIn(t, harness.New(t, harness.Options{NoAudit: true, Encryption: harness.Encrypt([]string{"*.*"}, harness.AESCBC("k1"))}))
	a.begin(serverSide, a.crd("v1*"))
	a.record("v1")
	held := a.holdAt(writeOf("/"+harness.HelmRecordName("shop")), "upgrade", "-f", a.file(a.crd("v2*")), settle)
	saved, err := os.ReadDir(savingIn.FindStringSubmatch(held.process.Logs())[1])
	if a.Must(err); len(saved) != 1 || !strings.HasPrefix(saved[0].Name(), "customresourcedefinitions") {
		t.Errorf("the folder has %v", saved)
	}
	expect(t, held.finish(), done)

	lossy := a.crd("v3*=size")
	expect(t, a.unchanged(func() harness.Result { return a.upgrade(lossy, allowLoss) }), failed, "encrypted", "--backup-dir")
	a.strand(a.crd("v2 v3*=size"), lossy)
	expect(t, a.repair(allowLoss), failed, "encrypted", "--backup-dir")
	a.awaitError("invalid group/version", a.list("v3"))
	a.expectSaved(expect(t, a.repair(allowLoss, a.keep(), "-o=json"), done), `"color":"blue"`)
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
	account := harness.Via(a.view.Host, a.ServiceAccountConfig(a.namespace, pod.ServiceAccountName))
	run := func(flags ...string) harness.Result {
		cmd, err := a.PluginCommand(account, slices.Concat(pod.Containers[0].Args, flags, []string{"--settle-period=2s"})...)
		a.Must(err)
		cmd.Env = append(cmd.Env, "HOME=/proc", "XDG_STATE_HOME=") // As read-only as the container's root.
		return a.Wait(a.Adopt(a.StartProcess("hook", cmd)))
	}

	a.begin(serverSide, a.crd("v1*"))
	a.install(serverSide, a.crd("v1 v2*=size"))
	expect(t, run(), failed, "spec.color")
	expect(t, run("--pruning=Allow"), done, "Agreed")
	copies := a.Kubectl("get", "secrets", "-n", a.namespace, "-l", "svm.dev/backup",
		"-o=go-template={{range .items}}{{if not .metadata.ownerReferences}}{{base64decode .data.objects}}{{end}}{{end}}")
	if strings.Count(copies, `"color":"blue"`) < 2 {
		t.Errorf("the Secrets that nothing owns have %s", copies)
	}
	a.ExpectStored(a.widgets.Prefix(), map[string]int{a.widgets.APIVersion("v2"): 2})

	a.Kubectl("create", "clusterrolebinding", a.namespace, "--clusterrole=example-check", "--serviceaccount="+a.namespace+":"+pod.ServiceAccountName)
	a.Eventually(func(ctx context.Context) error {
		_, err := a.Cluster.Kubectl(ctx, "auth", "can-i", "list", "secrets", "--as=system:serviceaccount:"+a.namespace+":"+pod.ServiceAccountName)
		return err
	})
	release := a.file(a.crd("v2*=size"))
	expect(t, a.PluginAs(account, "check", "-f", release), failed, `"gitops" still applies spec.color`)
	a.apply("v1", "one", "{size: 1}")
	a.apply("v1", "two", "{size: 1}")
	expect(t, run(), done)
	expect(t, a.PluginAs(account, "check", "-f", release), done)
}
