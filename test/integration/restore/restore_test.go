// Package restore_test restores etcd from a backup under migrations, which must then not succeed on work that is undone.
package restore_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/test/harness"
)

// The backup is taken when a third of the objects are written.
const objects, inBackup, beforeRestore = 30, 10, 20

// run is a migration whose writes the test lets through a few at a time.
type run struct {
	h       *harness.T
	config  *rest.Config
	plugin  *harness.Process
	prefix  string
	newForm string
	name    func(int) string
	// The writes of objects from limit on, and the trim, wait until limit has moved past them.
	limit atomic.Int64
	held  atomic.Int64
}

const pastTheTrim = objects + 1

func start(h *harness.T, resource, prefix, newForm string, name func(int) string) *run {
	r := &run{h: h, prefix: prefix, newForm: newForm, name: name}
	r.config = harness.Via(h.StartProxy(r.hold).URL, h.Config)
	r.plugin = h.StartPlugin(r.config, "migrate", resource, "--settle-period=0s", "--max-in-flight=1", "-o", "json")
	return r
}

func (r *run) hold(request *http.Request) harness.Fault {
	if request.Method != http.MethodPatch {
		return nil
	}
	position := int64(objects)
	for i := range objects {
		if r.name(i) == path.Base(request.URL.Path) {
			position = int64(i)
		}
	}
	return func(w http.ResponseWriter, request *http.Request, forward http.Handler) {
		err := harness.Poll(request.Context(), 10*harness.Timeout, func(context.Context) error {
			if position >= r.limit.Load() {
				r.held.Store(position)
				return os.ErrPermission
			}
			return nil
		})
		if err == nil {
			forward.ServeHTTP(w, request)
		}
	}
}

// advance lets the run get as far as the write at a position.
func (r *run) advance(position int64) {
	r.limit.Store(position)
	r.h.EventuallyWhile(r.plugin, func(context.Context) error {
		if held := r.held.Load(); held != position {
			return fmt.Errorf("the run is at %d, not %d", held, position)
		}
		return nil
	})
}

// interrupt ends the run as Ctrl-C does, and returns a function that resumes it.
func (r *run) interrupt() (resume func()) {
	r.h.Must(r.plugin.Signal(os.Interrupt))
	r.limit.Add(1) // It finishes the write in flight.
	var printed struct{ NextCommand string }
	r.h.Must(json.Unmarshal([]byte(r.h.Wait(r.plugin).Stdout), &printed))
	return func() { r.plugin = r.h.StartPlugin(r.config, strings.Fields(printed.NextCommand)[2:]...) }
}

func (r *run) expectMigrated(t *testing.T) {
	t.Helper()
	r.limit.Store(pastTheTrim)
	h := r.h.For(t)
	if result := h.Wait(r.plugin); result.ExitCode != 0 || !strings.Contains(result.Stdout, "started over") {
		t.Errorf("got %s", result)
	}
	h.ExpectStored(r.prefix, map[string]int{r.newForm: objects})
}

func startOnWidgets(h *harness.T) (*run, harness.Widgets) {
	w := staleWidgets(h, objects)
	return start(h, w.Name(), w.Prefix(), w.APIVersion("v2"), harness.WidgetName), w
}

// catchUp takes the revision past all that a run has seen, as a busy cluster soon does.
func catchUp(t *testing.T, h *harness.T, revision int64) {
	for h.Revision() <= revision {
		_, err := h.Etcd.Put(t.Context(), "/elsewhere", "")
		h.Must(err)
	}
}

func TestLongMainPathRestoreUnderAMigration(t *testing.T) {
	t.Parallel()
	h := harness.New(t, harness.Options{NoAudit: true})
	for _, bump := range []int{0, 1_000_000} {
		t.Run(fmt.Sprint("bump=", bump), func(t *testing.T) {
			h := h.For(t)
			runs, crds := map[string]*run{}, map[string]harness.Widgets{}
			for _, when := range []string{"in mid-run", "before a resume", "before the trim"} {
				runs[when], crds[when] = startOnWidgets(h)
			}
			for _, r := range runs {
				r.advance(inBackup)
			}
			snapshot := h.SaveSnapshot()
			for _, r := range runs {
				r.advance(beforeRestore)
			}
			runs["before the trim"].advance(objects)
			resume, revision := runs["before a resume"].interrupt(), h.Revision()

			h.Must(h.Restore(t.Context(), snapshot, bump))
			catchUp(t, h, revision)
			resume()
			for when, r := range runs {
				t.Run(when, func(t *testing.T) {
					r.expectMigrated(t)
					expectStoredVersions(t, h.For(t), crds[when], "v2")
				})
			}
		})
	}
	t.Run("the API server is not restarted", func(t *testing.T) {
		h := h.For(t)
		r, _ := startOnWidgets(h)
		r.advance(inBackup)
		snapshot := h.SaveSnapshot()
		r.advance(beforeRestore)
		revision := h.Revision()
		h.Must(h.RestoreEtcd(t.Context(), snapshot, 0))
		catchUp(t, h, revision)

		r.limit.Store(pastTheTrim)
		if harness.KubernetesMinor(t) >= 31 { // Earlier servers list from etcd, and not from their cache.
			h.WaitForLog(r.plugin, "Restart the API servers")
			h.Must(h.Servers[0].Restart(t.Context()))
		}
		r.expectMigrated(t)
	})
}

// Its objects have the same names, and its revision is ahead.
func TestResumeOnAnotherClusterAtTheSameAddress(t *testing.T) {
	t.Parallel()
	h := harness.New(t, harness.Options{NoAudit: true, Encryption: harness.EncryptSecrets("k1")})
	h.SeedSecrets("default", objects, 16)
	other := h.SaveSnapshot()
	h.Kubectl("delete", "secrets", "--all", "--wait=false")
	h.SeedSecrets("default", objects, 16)
	h.RotateKeys(harness.EncryptSecrets("k2", "k1"))
	r := start(h, "secrets", harness.SecretsPrefix, "k2", harness.SecretName)
	r.advance(beforeRestore)
	resume := r.interrupt()

	h.Must(h.Restore(t.Context(), other, 1_000_000))
	resume()
	r.expectMigrated(t)
}
