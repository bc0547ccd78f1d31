package deploy

import (
	"archive/zip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/yaml"

	"github.com/svm-controller/svm-controller/test/harness"
)

const (
	version  = "v1.2.3"
	registry = "registry.example/team"
	image    = registry + "/svm-controller:" + version
)

// release is the output of hack/dist for the harness's binaries, made once and with its image unpacked.
type release struct {
	once   sync.Once
	err    error
	dir    string
	tags   []string
	config struct {
		User       string
		Entrypoint []string
	}
}

var built release

func theRelease(t *testing.T) *release {
	t.Helper()
	built.once.Do(func() {
		if built.err = built.build(); built.err == nil {
			built.err = built.unpackImage()
		}
	})
	return must(&built, built.err)(t)
}

func (r *release) path(elem ...string) string {
	return filepath.Join(append([]string{r.dir}, elem...)...)
}

func (r *release) remove() { _ = os.RemoveAll(r.dir) }

func dist(args ...string) (string, error) {
	root, err := harness.RepoPath()
	if err != nil {
		return "", err
	}
	return run("go", append([]string{"run", "-C", filepath.Join(root, "hack", "dist"), ".", "-source", root}, args...)...)
}

func (r *release) build() (err error) {
	if r.dir, err = os.MkdirTemp("", "svm-release"); err != nil {
		return err
	}
	controller, controllerErr := harness.ControllerBinary()
	plugin, pluginErr := harness.PluginBinary()
	if err := errors.Join(controllerErr, pluginErr,
		os.Mkdir(r.path("linux_amd64"), 0o755),
		os.Symlink(controller, r.path("linux_amd64", "svm-controller")),
		os.Symlink(plugin, r.path("linux_amd64", "kubectl-svm")),
		os.Mkdir(r.path("windows_arm64"), 0o755),
		os.WriteFile(r.path("windows_arm64", "kubectl-svm.exe"), []byte("MZ"), 0o600),
	); err != nil {
		return err
	}
	_, err = dist("-binaries", r.dir, "-out", r.path("dist"), "-version", version, "-registry", registry,
		"-platforms", "linux/amd64 windows/arm64", "-download-url", "https://downloads.example/")
	return err
}

func untar(archive, dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	_, err := run("tar", "-xf", archive, "-C", dir)
	return err
}

func (r *release) unpackImage() error {
	if err := untar(r.path("dist", "image_"+version+"_linux_amd64.tar"), r.path("image")); err != nil {
		return err
	}
	read := func(name string, into any) error {
		data, err := os.ReadFile(r.path("image", name))
		return errors.Join(err, json.Unmarshal(data, into))
	}
	var index [1]struct {
		Config   string
		RepoTags []string
		Layers   [1]string
	}
	if err := read("manifest.json", &index); err != nil {
		return err
	}
	r.tags = index[0].RepoTags
	return errors.Join(
		read(index[0].Config, &struct{ Config any }{&r.config}),
		untar(r.path("image", index[0].Layers[0]), r.path("rootfs")))
}

func (r *release) file(t *testing.T, name string) string {
	t.Helper()
	return string(must(os.ReadFile(r.path("dist", name)))(t))
}

func (r *release) checksum(t *testing.T, name string) string {
	t.Helper()
	return fmt.Sprintf("%x", sha256.Sum256([]byte(r.file(t, name))))
}

func TestReleaseListsEveryFileWithItsChecksum(t *testing.T) {
	t.Parallel()
	r := theRelease(t)
	var want strings.Builder
	for _, name := range []string{
		"kubectl-svm_v1.2.3_linux_amd64.tar.gz", "svm-controller_v1.2.3_linux_amd64.tar.gz", "image_v1.2.3_linux_amd64.tar",
		"kubectl-svm_v1.2.3_windows_arm64.zip", "svm.yaml", "svm-controller-1.2.3.tgz", "install.yaml",
	} {
		fmt.Fprintf(&want, "%s  %s\n", r.checksum(t, name), name)
	}
	if diff := cmp.Diff(want.String(), r.file(t, "checksums.txt")); diff != "" {
		t.Error(diff)
	}
}

func TestReleaseNamesOneNonRootImage(t *testing.T) {
	t.Parallel()
	r := theRelease(t)
	// A kubelet can enforce runAsNonRoot only if the user is a number.
	if r.config.User != "65532:65532" || !cmp.Equal(r.tags, []string{image}) {
		t.Errorf("the image is %v and runs as %q", r.tags, r.config.User)
	}
	chart := must(helm(t, "template", "svm", r.path("dist", "svm-controller-1.2.3.tgz")))(t)
	for name, text := range map[string]string{"the chart": chart, "install.yaml": r.file(t, "install.yaml")} {
		deployment := typed[appsv1.Deployment](t, parse(t, text), "Deployment/svm-controller")
		if got := deployment.Spec.Template.Spec.Containers[0].Image; got != image {
			t.Errorf("%s runs %s, want %s", name, got, image)
		}
	}
}

func TestKrewManifestMatchesTheArchives(t *testing.T) {
	t.Parallel()
	r := theRelease(t)
	type platform struct {
		Selector         struct{ MatchLabels struct{ OS, Arch string } }
		URI, SHA256, Bin string
	}
	var plugin struct {
		Spec struct{ Platforms []platform }
	}
	if err := yaml.Unmarshal([]byte(r.file(t, "svm.yaml")), &plugin); err != nil || len(plugin.Spec.Platforms) != 2 {
		t.Fatalf("read %+v, %v; want two platforms", plugin, err)
	}
	for _, p := range plugin.Spec.Platforms {
		name, labels := strings.TrimPrefix(p.URI, "https://downloads.example/"), p.Selector.MatchLabels
		if p.SHA256 != r.checksum(t, name) || !strings.Contains(name, labels.OS+"_"+labels.Arch) {
			t.Errorf("%+v does not describe %s", p, name)
		}
		var contents fs.FS
		if labels.OS == "windows" {
			archive := r.file(t, name)
			contents = must(zip.NewReader(strings.NewReader(archive), int64(len(archive))))(t)
		} else {
			dir := t.TempDir()
			contents = must(os.DirFS(dir), untar(r.path("dist", name), dir))(t)
		}
		must(fs.Stat(contents, p.Bin))(t)
		must(fs.Stat(contents, "LICENSE"))(t)
	}
}

func TestReleaseRefusesBadInputAndWritesNothing(t *testing.T) {
	t.Parallel()
	for flag, want := range map[string]string{
		"-version=1.2":                `version "1.2" is not of the form`,
		"-platforms=linux":            `platform "linux" is not of the form`,
		"-registry=https://a.example": "leave out the scheme",
		"-platforms=linux/arm64":      "packaging linux/arm64",
	} {
		out := filepath.Join(t.TempDir(), "dist")
		_, err := dist("-binaries", t.TempDir(), "-out", out, "-version", version, "-platforms", "linux/amd64", flag)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", flag, err, want)
		}
		if _, err := os.Stat(out); err == nil {
			t.Errorf("%s left files behind", flag)
		}
	}
}
