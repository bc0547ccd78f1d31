package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/version"
)

const (
	// setupEnvtest is not in the tools module, where it would raise the versions of shared libraries.
	setupEnvtest = "sigs.k8s.io/controller-runtime/tools/setup-envtest@v0.25.3"
	// downloadTimeout ends a download that hangs, so that the next source is tried.
	downloadTimeout = 5 * time.Minute
)

// FetchServers fills the cache with Kubernetes, etcd and kine, so that no test has to wait for them.
func FetchServers(ctx context.Context) error {
	if _, err := KubernetesBinary(ctx, "kube-apiserver"); err != nil {
		return err
	}
	for _, fetch := range []func(context.Context) (string, error){etcdBinary, etcdutlBinary, OldKine.binary, NewKine.binary} {
		if _, err := fetch(ctx); err != nil {
			return err
		}
	}
	return nil
}

// KubernetesBinary returns the path of kube-apiserver, kubectl or kube-controller-manager,
// fetching them on first use.
func KubernetesBinary(ctx context.Context, name string) (string, error) {
	dir, err := kubernetesDir(ctx)
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, name)
	if !exists(path) {
		return "", fmt.Errorf("%s holds no %s: point KUBEBUILDER_ASSETS at a folder that does", dir, name)
	}
	return path, nil
}

func kubernetesDir(ctx context.Context) (string, error) {
	if dir := os.Getenv("KUBEBUILDER_ASSETS"); dir != "" {
		return filepath.Abs(dir)
	}
	source, err := readKubernetesModule()
	if err != nil {
		return "", err
	}
	wanted := strings.TrimPrefix(os.Getenv("K8S_VERSION"), "v")
	if wanted == "" {
		wanted = source.release()
	}
	dir, err := cached(ctx, "kubernetes-"+wanted, func(dir string) error {
		announce("Looking for a download of Kubernetes %s.", wanted)
		downloadErr := downloadKubernetes(ctx, dir, wanted)
		if downloadErr == nil || ctx.Err() != nil {
			return downloadErr
		}
		if wanted != source.release() && wanted != source.version.String() {
			return fmt.Errorf("cannot get Kubernetes %s, and only %s can be built from source. Install micromamba, mamba or "+
				"conda, or point KUBEBUILDER_ASSETS at a folder with kube-apiserver and kubectl.\n%w", wanted, source.version, downloadErr)
		}
		announce("Neither conda-forge nor setup-envtest delivered it, so Kubernetes %s is built from source, once, into %s.\n"+
			"That takes about 15 minutes on 2 cores. To do without, set KUBEBUILDER_ASSETS to a folder with kube-apiserver\n"+
			"and kubectl, or K8S_VERSION to an older release.", source.version, dir)
		if err := source.build(ctx, dir); err != nil {
			return errors.Join(downloadErr, err)
		}
		return nil
	})
	return filepath.Join(dir, "bin"), err
}

func downloadKubernetes(ctx context.Context, dir, wanted string) error {
	condaErr := condaCreate(ctx, dir, "kubernetes-server="+wanted, "kubernetes-client="+wanted)
	if condaErr == nil {
		return nil
	}
	if err := envtestCreate(ctx, dir, wanted); err != nil {
		return fmt.Errorf("conda-forge: %w\nsetup-envtest: %w", condaErr, err)
	}
	return nil
}

func envtestCreate(ctx context.Context, dir, wanted string) error {
	ctx, cancel := context.WithTimeout(ctx, downloadTimeout)
	defer cancel()
	if strings.Count(wanted, ".") == 1 {
		wanted += ".x"
	}
	path, err := output(ctx, "", "go", "run", setupEnvtest, "use", wanted, "--bin-dir", dir, "-p", "path")
	if err != nil {
		return err
	}
	return os.Symlink(strings.TrimSpace(path), filepath.Join(dir, "bin"))
}

// kubernetesModule is hack/kubernetes, the Go module that pins Kubernetes' source.
type kubernetesModule struct {
	dir     string
	version *version.Version
}

func readKubernetesModule() (kubernetesModule, error) {
	dir, err := RepoPath("hack", "kubernetes")
	if err != nil {
		return kubernetesModule{}, err
	}
	pins, err := os.ReadFile(filepath.Join(dir, "go.mod"))
	if err != nil {
		return kubernetesModule{}, err
	}
	required := regexp.MustCompile(`\sk8s\.io/kubernetes (v\S+)`).FindSubmatch(pins)
	if required == nil {
		return kubernetesModule{}, fmt.Errorf("the module in %s does not require k8s.io/kubernetes", dir)
	}
	pinned, err := version.ParseSemantic(string(required[1]))
	return kubernetesModule{dir: dir, version: pinned}, err
}

// release is the version without its patch number.
func (m kubernetesModule) release() string {
	return fmt.Sprintf("%d.%d", m.version.Major(), m.version.Minor())
}

// build stamps the version as Kubernetes' own build does, since the servers choose their APIs by it.
func (m kubernetesModule) build(ctx context.Context, dir string) error {
	stamp := fmt.Sprintf("-s -w -X %[1]s.gitVersion=v%[2]s -X %[1]s.gitMajor=%[3]d -X %[1]s.gitMinor=%[4]d",
		"k8s.io/component-base/version", m.version, m.version.Major(), m.version.Minor())
	_, err := output(ctx, m.dir, "go", "build", "-ldflags", stamp, "-o", filepath.Join(dir, "bin")+string(filepath.Separator), "tool")
	return err
}

// announce explains a long wait.
func announce(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }
