package deploy

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/yaml"

	"github.com/svm-controller/svm-controller/test/harness"
)

// reader follows one page of the manual, on a cluster of its own.
type reader struct {
	*harness.T
	t       *testing.T
	dir     string
	widgets harness.Widgets
}

// readers have what each page takes for granted. What they return checks the outcome.
var readers = map[string]func(r reader) (check func()){
	"start/install.md": func(r reader) func() {
		return func() { r.Kubectl("get", "deployment", "svm-controller", "--namespace=svm-system") }
	},
	"start/controller.md": func(r reader) func() {
		r.runController()
		return r.haveNewKey()
	},
	"start/plugin.md": func(r reader) func() {
		r.runController()
		r.SetStorageVersion(r.widgets, "v2")
		r.haveNewKey()
		return r.expectWidgetsInV2
	},
	"tasks/crds-by-hand.md": func(r reader) func() {
		release := r.widgets.CRD("v2")
		release.Spec.Versions = release.Spec.Versions[1:]
		r.write("new-release/widgets.yaml", string(must(yaml.Marshal(release))(r.t)))
		r.write("config/default/kustomization.yaml", "resources: [widgets.yaml]")
		r.write("config/default/widgets.yaml", string(must(yaml.Marshal(release))(r.t)))
		return r.expectWidgetsInV2
	},
	"tasks/crds-by-gitops.md": func(r reader) func() {
		return func() { r.Kubectl("get", "validatingadmissionpolicy", "svm-guard-deletion") }
	},
	"tasks/automatic-migration.md": func(r reader) func() {
		r.Install()
		return func() {
			if annotations := r.CRD(r.widgets.Name()).Annotations; len(annotations) != 2 {
				r.t.Errorf("the CRD has the annotations %v", annotations)
			}
		}
	},
	"tasks/keys.md": func(r reader) func() {
		r.write("encryption.yaml", harness.EncryptSecrets("k1"))
		r.write("next.yaml", harness.EncryptSecrets("k2"))
		r.serveDeploys()
		return r.expectNewKey
	},
	"tasks/keys-by-hand.md": func(r reader) func() {
		r.write("encryption.yaml", harness.EncryptSecrets("k2", "k1"))
		r.write("next.yaml", harness.EncryptSecrets("k2"))
		return r.haveNewKey()
	},
	"tasks/distributions.md": func(r reader) func() {
		r.write("encryption.yaml", harness.EncryptSecrets("k2", "k1"))
		r.Must(os.Rename(r.SaveSnapshot(), filepath.Join(r.dir, "backup.db")))
		return r.haveNewKey()
	},
}

// shellBlock may follow a comment that says why it is not run here.
var shellBlock = regexp.MustCompile("(?ms)(?:^<!-- (not run|run by): ([^\n]*) -->\n)?^ *```sh\n(.*?)^ *```$")

// checkIsMeantToFail is the one command that shows a no.
const checkIsMeantToFail = "kubectl svm check -f new-release/ "

func TestTheCommandsOfStartAndTasksWorkAsPrinted(t *testing.T) {
	t.Parallel()
	var pages []string
	for _, folder := range []string{"start", "tasks"} {
		for _, entry := range must(os.ReadDir(repoPath(t, "docs/"+folder)))(t) {
			pages = append(pages, folder+"/"+entry.Name())
		}
	}
	for _, page := range pages {
		script := scriptOf(t, page)
		prepare := readers[page]
		if (prepare == nil) != (script == "") {
			t.Errorf("%s needs an entry in readers if it has commands to run, and only then", page)
		}
		if prepare == nil {
			continue
		}
		t.Run(page, func(t *testing.T) {
			t.Parallel()
			r := newReader(t)
			check := prepare(r)
			home := "HOME=" + t.TempDir()
			shell := harness.Shell{Cluster: r.Cluster, Config: r.Config, Dir: r.dir, Helm: harness.HelmVersions[0], Env: []string{home}}
			if result := must(shell.Run(t.Context(), script))(t); result.ExitCode != 0 {
				t.Fatal(result)
			}
			check()
		})
	}
}

func scriptOf(t *testing.T, page string) (script string) {
	for _, block := range shellBlock.FindAllStringSubmatch(repoFile(t, "docs/"+page), -1) {
		switch exemption, why, commands := block[1], block[2], block[3]; exemption {
		case "":
			script += strings.Replace(commands, checkIsMeantToFail, checkIsMeantToFail+"|| [ $? = 1 ] ", 1)
		case "run by":
			if _, err := run("grep", "-rq", "^func "+why+"(", repoPath(t, "test")); err != nil {
				t.Errorf("%s: there is no test %s", page, why)
			}
		}
	}
	return script
}

const seededObjects = 5

func newReader(t *testing.T) reader {
	h := harness.New(t, harness.Options{Encryption: harness.EncryptSecrets("k1"), NoAudit: true})
	r := reader{T: h, t: t, dir: t.TempDir(), widgets: h.InstallWidgets(harness.Widgets{Group: "example.com"})}
	h.SeedSecrets("team", seededObjects, 16)
	h.SeedWidgets(r.widgets, "team", seededObjects)
	h.Must(os.Symlink(theRelease(t).path("dist"), filepath.Join(r.dir, "dist")))
	return r
}

func (r reader) write(name, text string) {
	path := filepath.Join(r.dir, name)
	r.Must(errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)))
}

// runController stands in for the kubelet.
func (r reader) runController() {
	r.Install()
	r.StartController()
}

func (r reader) haveNewKey() (check func()) {
	r.RotateKeys(harness.EncryptSecrets("k2", "k1"))
	return r.expectNewKey
}

func (r reader) expectNewKey() {
	r.ExpectStored(harness.SecretsPrefix+"team/", map[string]int{"k2": seededObjects})
}

func (r reader) expectWidgetsInV2() {
	r.ExpectStored(r.widgets.Prefix(), map[string]int{r.widgets.APIVersion("v2"): seededObjects})
}

// serveDeploys writes a deploy.sh that leaves the file for this process, and waits until the API server has it.
func (r reader) serveDeploys() {
	r.write("deploy.sh", `cp "$SVM_ENCRYPTION_CONFIG" copy && mv copy to-deploy; while [ -e to-deploy ]; do sleep 0.1; done`)
	r.Must(os.Chmod(filepath.Join(r.dir, "deploy.sh"), 0o700))
	waiting := filepath.Join(r.dir, "to-deploy")
	var serving wait.Group
	r.t.Cleanup(serving.Wait)
	serving.Start(func() {
		wait.UntilWithContext(r.t.Context(), func(ctx context.Context) {
			text, err := os.ReadFile(waiting)
			if err != nil {
				return
			}
			if err := errors.Join(r.Cluster.RotateKeys(ctx, string(text)), os.Remove(waiting)); err != nil {
				r.t.Error(err)
			}
		}, 100*time.Millisecond)
	})
}
