package rotation

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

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
}

func newAdmin(t *testing.T, h *harness.T, text string) *admin {
	a := &admin{h, t, harness.Via(h.StartBalancer().URL, h.Config), filepath.Join(t.TempDir(), "encryption.yaml"), t.TempDir()}
	h.Must(os.WriteFile(a.file, []byte(text), 0o600))
	return a
}

func (a *admin) text() string {
	text, err := os.ReadFile(a.file)
	a.Must(err)
	return string(text)
}

func (a *admin) byHand(args ...string) *harness.Process {
	return a.StartPlugin(a.config, append([]string{"rotate", "--encryption-config", a.file}, args...)...)
}

// rotate has a deploy command that stays until the test gives it an exit code.
func (a *admin) rotate(args ...string) *harness.Process {
	return a.byHand(append(args, "--deploy", fmt.Sprintf(`gate=%q/$SVM_ROTATION_STAGE-$$; echo deploying; cp "$SVM_ENCRYPTION_CONFIG" "$gate"
		while [ -e "$gate" ] && [ ! -s "$gate.exit" ]; do sleep 0.1; done; exit "$(cat "$gate.exit")"`, a.gates))...)
}

// deploying waits for a stage's deploy command, and returns the function that ends it.
func (a *admin) deploying(p *harness.Process, stage string) (exit func(code int)) {
	a.t.Helper()
	var gate string
	a.EventuallyWhile(p, func(context.Context) error {
		gates, _ := filepath.Glob(filepath.Join(a.gates, stage+"-*[0-9]"))
		for _, gate = range gates {
			if _, err := os.Stat(gate + ".exit"); err != nil {
				if given, _ := os.ReadFile(gate); string(given) == a.text() {
					return os.WriteFile(gate+".exit", nil, 0o600)
				}
			}
		}
		return errors.New("no deploy of " + stage)
	})
	return func(code int) { a.Must(os.WriteFile(gate+".exit", fmt.Append(nil, code), 0o600)) }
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

// keepBusy writes a Secret through each server, and reads it and an old one through each. The function that it
// returns ends that, and fails the test if a request failed for want of a key.
func keepBusy(t *testing.T, h *harness.T, oldNamespace string) (stop func()) {
	const namespace = "busy"
	h.SeedSecrets(namespace, len(h.Servers), 16)
	ctx, cancel := context.WithCancel(t.Context())
	var client sync.WaitGroup
	var succeeded atomic.Int64
	note := func(err error) {
		if err == nil {
			succeeded.Add(1)
		} else if lacksKey(err) {
			t.Errorf("a client: %v", err)
			cancel()
		}
	}
	for i, writer := range h.Servers {
		client.Go(func() {
			for pause := time.Tick(250 * time.Millisecond); ctx.Err() == nil; <-pause {
				secret := harness.NewSecret(harness.SecretName(i), 16)
				secret.Labels = map[string]string{"written": fmt.Sprint(time.Now().UnixNano())}
				_, err := writer.Kube.CoreV1().Secrets(namespace).Update(ctx, secret, metav1.UpdateOptions{})
				note(err)
				for _, reader := range h.Servers {
					for _, from := range []string{namespace, oldNamespace} {
						_, err = reader.Kube.CoreV1().Secrets(from).Get(ctx, secret.Name, metav1.GetOptions{})
						note(err)
					}
				}
			}
		})
	}
	stop = sync.OnceFunc(func() {
		cancel()
		if client.Wait(); succeeded.Load() == 0 {
			t.Error("the client made no request")
		}
	})
	t.Cleanup(stop)
	return stop
}
