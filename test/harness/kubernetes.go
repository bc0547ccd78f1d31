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

// FetchServers fills the cache with Kubernetes and etcd, so that no test has to wait for them, and says which Kubernetes that is.
// withKine adds kine, which only the long tests need.
func FetchServers(ctx context.Context, withKine bool) error {
	release, err := kubernetesVersion(ctx)
	if err != nil {
		return err
	}
	announce("Using Kubernetes %s. K8S_VERSION chooses another release.", release)
	fetches := []func(context.Context) (string, error){etcdBinary, etcdutlBinary}
	if withKine {
		fetches = append(fetches, OldKine.binary, NewKine.binary)
	}
	for _, fetch := range fetches {
		if _, err := fetch(ctx); err != nil {
			return err
		}
	}
	return nil
}

func kubernetesVersion(ctx context.Context) (*version.Version, error) {
	binary, err := KubernetesBinary(ctx, "kube-apiserver")
	if err != nil {
		return nil, err
	}
	printed, err := output(ctx, "", binary, "--version")
	if err != nil {
		return nil, err
	}
	return version.ParseGeneric(strings.TrimPrefix(strings.TrimSpace(printed), "Kubernetes "))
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
	// By default it is the newest download that is no newer than the pinned release.
	tooNew := fmt.Sprintf("<%d.%d.0", source.version.Major(), source.version.Minor()+1)
	name, forConda, forEnvtest := "up-to-"+source.release(), tooNew, tooNew
	wanted := strings.TrimPrefix(os.Getenv("K8S_VERSION"), "v")
	if wanted != "" {
		name, forConda, forEnvtest = wanted, "="+wanted, envtestPattern(wanted)
	}
	dir, err := cached(ctx, "kubernetes-"+name, func(dir string) error {
		announce("Looking for a download of Kubernetes %s.", strings.ReplaceAll(name, "-", " "))
		downloadErr := downloadKubernetes(ctx, dir, forConda, forEnvtest)
		if downloadErr == nil || ctx.Err() != nil {
			return downloadErr
		}
		if wanted != "" && wanted != source.release() && wanted != source.version.String() {
			return fmt.Errorf("cannot get Kubernetes %s, and only %s can be built from source. Install micromamba, mamba or "+
				"conda, or point KUBEBUILDER_ASSETS at a folder with kube-apiserver and kubectl.\n%w", wanted, source.version, downloadErr)
		}
		return source.buildInstead(ctx, dir, downloadErr)
	})
	return filepath.Join(dir, "bin"), err
}

// downloadKubernetes is given the releases that will do, as conda and as setup-envtest write them.
func downloadKubernetes(ctx context.Context, dir, forConda, forEnvtest string) error {
	condaErr := condaCreate(ctx, dir, "kubernetes-server"+forConda, "kubernetes-client"+forConda)
	if condaErr == nil {
		return nil
	}
	if err := envtestCreate(ctx, dir, forEnvtest); err != nil {
		return fmt.Errorf("conda-forge: %w\nsetup-envtest: %w", condaErr, err)
	}
	return nil
}

// envtestPattern lets a release without a patch number stand for its latest.
func envtestPattern(release string) string {
	if strings.Count(release, ".") == 1 {
		return release + ".x"
	}
	return release
}

func envtestCreate(ctx context.Context, dir, pattern string) error {
	ctx, cancel := context.WithTimeout(ctx, downloadTimeout)
	defer cancel()
	path, err := output(ctx, "", "go", "run", setupEnvtest, "use", pattern, "--bin-dir", dir, "-p", "path")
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

// buildInstead builds the pinned release after its download has failed.
func (m kubernetesModule) buildInstead(ctx context.Context, dir string, downloadErr error) error {
	announce("Neither conda-forge nor setup-envtest delivered it, so Kubernetes %s is built from source, once, into %s.\n"+
		"That takes 10 to 15 minutes on 2 cores. To do without, install micromamba and leave K8S_VERSION unset, or set\n"+
		"KUBEBUILDER_ASSETS to a folder with kube-apiserver and kubectl.", m.version, dir)
	if err := m.build(ctx, dir); err != nil {
		return errors.Join(downloadErr, err)
	}
	return nil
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
