package deploy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/svm-controller/svm-controller/test/harness"
)

// admit asks the API server whether it would accept the Pod. Pod Security enforces on Pods alone.
func admit(t *testing.T, h *harness.T, namespace string, spec corev1.PodSpec) error {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "trial"}, Spec: spec}
	_, err := h.Kube.CoreV1().Pods(namespace).Create(t.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	return err
}

func createRestrictedNamespace(h *harness.T, name string) {
	h.EnsureNamespace(name)
	h.Kubectl("label", "namespace", name, "pod-security.kubernetes.io/enforce=restricted")
}

// startContainer runs a container's command from the unpacked image. Each of local, a flag with
// its value on this machine, takes the place of the container's flag of that name.
func startContainer(t *testing.T, h *harness.T, container corev1.Container, local ...string) *harness.Process {
	t.Helper()
	r := theRelease(t)
	command := container.Command
	if command == nil {
		command = r.config.Entrypoint
	}
	args := slices.Concat(command[1:], container.Args)
	for _, flag := range local {
		name, _, _ := strings.Cut(flag, "=")
		args = append(slices.DeleteFunc(args, func(arg string) bool { return strings.HasPrefix(arg, name+"=") }), flag)
	}
	cmd := exec.Command(r.path("rootfs", command[0]), args...)
	cmd.Dir = t.TempDir()
	cmd.Env = []string{"HOME=" + cmd.Dir}
	return h.Adopt(h.StartProcess(container.Name, cmd))
}

func kubeconfigFlag(h *harness.T, namespace, serviceAccount string) string {
	return "--kubeconfig=" + h.WriteKubeconfig(h.ServiceAccountConfig(namespace, serviceAccount))
}

// replica is a running controller whose probes have passed.
type replica struct {
	*harness.Process
	address string
}

func startReplica(t *testing.T, h *harness.T, container corev1.Container, local ...string) replica {
	t.Helper()
	port := must(harness.FreePort())(t)
	local = append(local, "--bind-address=127.0.0.1", fmt.Sprint("--secure-port=", port),
		"--settle-period=1s", "--monitor-grace-period=3s")
	r := replica{startContainer(t, h, container, local...), fmt.Sprint("127.0.0.1:", port)}

	for _, probe := range []*corev1.Probe{container.LivenessProbe, container.ReadinessProbe} {
		if probe == nil {
			continue
		}
		if flag := fmt.Sprint("--secure-port=", portNumber(container, probe.HTTPGet.Port)); !slices.Contains(container.Args, flag) {
			t.Errorf("the probe of %s needs %s, but the arguments are %v", probe.HTTPGet.Path, flag, container.Args)
		}
		h.Eventually(func(ctx context.Context) error {
			if r.Exited() {
				return harness.Permanent(errors.New("the controller exited"))
			}
			return r.probe(ctx, probe.HTTPGet)
		})
	}
	return r
}

func portNumber(container corev1.Container, port intstr.IntOrString) int32 {
	for _, named := range container.Ports {
		if named.Name == port.StrVal {
			return named.ContainerPort
		}
	}
	return port.IntVal
}

// probe does as a kubelet does: it sends no credentials and trusts any certificate.
func (r replica) probe(ctx context.Context, get *corev1.HTTPGetAction) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.ToLower(string(get.Scheme))+"://"+r.address+get.Path, nil)
	if err != nil {
		return err
	}
	transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", get.Path, response.Status)
	}
	return nil
}
