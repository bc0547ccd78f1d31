package upgrade

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"

	clientv3 "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/test/harness"
)

// heldRun is a run of the plugin whose request has not been let through yet.
type heldRun struct {
	app
	process *harness.Process
	release chan struct{}
}

func writeOf(suffix string) func(*http.Request) bool {
	return func(r *http.Request) bool { return harness.IsWrite(r) && strings.HasSuffix(r.URL.Path, suffix) }
}

// holdAt starts the plugin, and returns once it has sent a request that matches. All such requests wait until finish.
func (a app) holdAt(matches func(*http.Request) bool, args ...string) heldRun {
	a.t.Helper()
	var reached atomic.Bool
	release := make(chan struct{})
	config := a.through(func(r *http.Request) harness.Fault {
		if !matches(r) {
			return nil
		}
		reached.Store(true)
		return harness.Block(release)
	})
	process := a.StartPlugin(config, args...)
	a.EventuallyWhile(process, func(context.Context) error {
		if !reached.Load() {
			return errors.New("the request has not come yet")
		}
		return nil
	})
	return heldRun{app: a, process: process, release: release}
}

func (h heldRun) finish() harness.Result {
	close(h.release)
	return h.Wait(h.process)
}

// through returns a config whose requests meet a hook.
func (a app) through(hook harness.Hook) *rest.Config {
	proxy, err := a.StartProxyTo(a.view.Host, hook)
	a.Must(err)
	return harness.Via(proxy.URL, a.Config)
}

func (a app) tryPatch(version, name, patch string, subresource ...string) error {
	_, err := a.Dynamic.Resource(a.widgets.GVR(version)).Namespace(a.namespace).
		Patch(a.t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{FieldManager: "client"}, subresource...)
	return err
}

// storedText returns all that etcd holds of the Widgets.
func (a app) storedText() (text string) {
	stored, err := a.Etcd.Get(a.t.Context(), a.widgets.Prefix(), clientv3.WithPrefix())
	a.Must(err)
	for _, kv := range stored.Kvs {
		text += string(kv.Value)
	}
	return text
}
