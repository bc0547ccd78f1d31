package rotation

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/test/harness"
)

// admin has the file, in a folder of its own, and does the work of the deploy command.
type admin struct {
	*harness.T
	t           *testing.T
	config      *rest.Config
	file, gates string
	// goal has the flags that say what change to make.
	goal []string
}

func newAdmin(t *testing.T, h *harness.T, text string) *admin {
	a := &admin{
		T:      h,
		t:      t,
		config: harness.Via(h.StartBalancer().URL, h.Config),
		file:   filepath.Join(t.TempDir(), "encryption.yaml"),
		gates:  t.TempDir(),
	}
	h.Must(os.WriteFile(a.file, []byte(text), 0o600))
	return a
}

func (a *admin) text() string {
	text, err := os.ReadFile(a.file)
	a.Must(err)
	return string(text)
}

// firstMinorWithHash is the release from which a server shows which file it has loaded.
const firstMinorWithHash = 34

// args gives etcd only where nothing else can show that the file is the servers'.
func (a *admin) args(more ...string) []string {
	args := []string{"rotate", "--encryption-config", a.file}
	if harness.KubernetesMinor(a.t) < firstMinorWithHash {
		args = append(args, "--etcd-servers", a.EtcdURL)
	}
	return slices.Concat(args, a.goal, more)
}

func (a *admin) byHand(args ...string) *harness.Process {
	return a.StartPlugin(a.config, a.args(args...)...)
}

// rotate has a deploy command that stays until the test gives it an exit code.
func (a *admin) rotate(args ...string) *harness.Process {
	return a.byHand(append(args, "--deploy", fmt.Sprintf(`gate=%q/$SVM_ROTATION_STAGE-$$; echo deploying
		echo "$SVM_REPLACEABLE_SHA256" > "$gate.sums"; cp "$SVM_ENCRYPTION_CONFIG" "$gate"
		while [ -e "$gate" ] && [ ! -s "$gate.exit" ]; do sleep 0.1; done; exit "$(cat "$gate.exit")"`, a.gates))...)
}

// deployment is a deploy command that waits for the test.
type deployment struct {
	stage string
	exit  func(code int)
}

// nextDeployment waits for a deploy command, and returns nil if the plugin ends first.
func (a *admin) nextDeployment(p *harness.Process) *deployment {
	a.t.Helper()
	var gate string
	a.Eventually(func(context.Context) error {
		exited := p.Exited()
		if gate = a.newGate(); gate == "" && !exited {
			return errors.New("no deploy command runs")
		}
		return nil
	})
	if gate == "" {
		return nil
	}
	a.Must(os.WriteFile(gate+".exit", nil, 0o600))
	a.expectReplaceable(gate + ".sums")
	stage, _, _ := strings.Cut(filepath.Base(gate), "-")
	return &deployment{stage: stage, exit: func(code int) { a.Must(os.WriteFile(gate+".exit", fmt.Append(nil, code), 0o600)) }}
}

func (a *admin) newGate() string {
	gates, _ := filepath.Glob(filepath.Join(a.gates, "*-*[0-9]"))
	for _, gate := range gates {
		_, err := os.Stat(gate + ".exit")
		given, _ := os.ReadFile(gate)
		if err != nil && string(given) == a.text() {
			return gate
		}
	}
	return ""
}

// expectReplaceable makes the comparison that the documented deploy command makes.
func (a *admin) expectReplaceable(sumsFile string) {
	sums, err := os.ReadFile(sumsFile)
	a.Must(err)
	for _, server := range a.Servers {
		text, err := os.ReadFile(server.EncryptionFile)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		a.Must(err)
		if !strings.Contains(string(sums), fmt.Sprintf("%x", sha256.Sum256(text))) {
			a.t.Errorf("the file of %s is not among those that the deploy command may replace", server.Hostname)
		}
	}
}

// deploying waits for a stage's deploy command, and returns the function that ends it.
func (a *admin) deploying(p *harness.Process, stage string) (exit func(code int)) {
	a.t.Helper()
	d := a.nextDeployment(p)
	if d == nil {
		a.t.Fatalf("want a deploy of %s, got %s", stage, a.Wait(p))
	}
	if d.stage != stage {
		a.t.Fatalf("want a deploy of %s, got one of %s", stage, d.stage)
	}
	return d.exit
}

// refuses expects a rotation not to start. Its deploy command fails, so that one which does start ends there.
func (a *admin) refuses(code int, args []string, texts ...string) {
	a.t.Helper()
	before := a.text()
	a.t.Cleanup(func() {
		_ = a.Kube.CoordinationV1().Leases(metav1.NamespaceSystem).Delete(context.Background(), rotationLease, metav1.DeleteOptions{})
	})
	result := a.Wait(a.byHand(append(args, "--deploy", "exit 9")...))
	expect(a.t, result, code, append(texts, "Nothing was changed")...)
	a.Must(a.untouched(a.t.Context(), before))
}

const rotationLease = "kubectl-svm-rotate"

// untouched allows only the empty lock file.
func (a *admin) untouched(ctx context.Context, original string) error {
	text, err := os.ReadFile(a.file)
	if err != nil || string(text) != original {
		return errors.Join(errors.New("the file has changed"), err)
	}
	if files, _ := filepath.Glob(filepath.Join(filepath.Dir(a.file), "encryption*")); len(files) != 1 {
		return fmt.Errorf("the folder has %v", files)
	}
	if _, err := a.Kube.CoordinationV1().Leases(metav1.NamespaceSystem).Get(ctx, rotationLease, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return errors.Join(errors.New("the Lease is there"), err)
	}
	return nil
}

func (a *admin) restart(servers ...*harness.APIServer) {
	for _, server := range servers {
		a.Must(server.RotateKeys(a.t.Context(), a.text()))
	}
}

func (a *admin) deploy(p *harness.Process, stages ...string) {
	a.t.Helper()
	for _, stage := range stages {
		exit := a.deploying(p, stage)
		a.restart(a.Servers...)
		exit(0)
	}
}

// putBack does what a distribution does that renders the file from its own copy. The servers need not become ready.
func (a *admin) putBack(text string, servers ...*harness.APIServer) {
	a.Must(os.WriteFile(a.file, []byte(text), 0o600))
	a.launch(text, servers...)
}

func (a *admin) launch(text string, servers ...*harness.APIServer) {
	for _, server := range servers {
		server.Stop()
		a.Must(errors.Join(server.WriteEncryption(text), server.Launch()))
		a.EventuallyWhile(server.Process, func(ctx context.Context) error {
			_, err := server.Kube.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
			return err
		})
	}
}

// stopForLong stops a server and deletes its Lease, as the other servers do after an hour. It returns the Lease.
func (a *admin) stopForLong(server *harness.APIServer) *coordinationv1.Lease {
	leases := a.Kube.CoordinationV1().Leases(metav1.NamespaceSystem)
	if server == a.Servers[0] {
		leases = a.Servers[1].Kube.CoordinationV1().Leases(metav1.NamespaceSystem)
	}
	server.Stop()
	list, err := leases.List(a.t.Context(), metav1.ListOptions{LabelSelector: "kubernetes.io/hostname=" + server.Hostname})
	a.Must(err)
	if len(list.Items) != 1 {
		a.t.Fatalf("%q has %d Leases", server.Hostname, len(list.Items))
	}
	a.Must(leases.Delete(a.t.Context(), list.Items[0].Name, metav1.DeleteOptions{}))
	return &list.Items[0]
}

// expectReadable reads each object through each running server, which takes it from etcd, and compares it whole.
func (a *admin) expectReadable(want harness.Snapshot) {
	a.t.Helper()
	for _, server := range a.Servers {
		if server.Process.Exited() {
			continue
		}
		got := harness.Snapshot{}
		for key, object := range want {
			read, err := server.Dynamic.Resource(harness.Secrets).Namespace(object.GetNamespace()).Get(a.t.Context(), object.GetName(), metav1.GetOptions{})
			a.Must(err)
			got[key] = read
		}
		if diff := want.Diff(got); diff != "" {
			a.t.Fatalf("through %s: %s", server.Hostname, diff)
		}
	}
}

// restartIfBehind spares a server that runs the file already, where a hash shows that.
func (a *admin) restartIfBehind(servers ...*harness.APIServer) {
	for _, server := range servers {
		text, err := os.ReadFile(server.EncryptionFile)
		a.Must(err)
		if string(text) != a.text() || server.Process.Exited() || harness.KubernetesMinor(a.t) < firstMinorWithHash {
			a.restart(server)
		}
	}
}
