package trigger_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/internal/migrate/svmclient"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

const recordName = "svm-auto-trigger"

// cluster belongs to one test, because the trigger acts on all of it.
type cluster struct {
	*harness.T
	t          *testing.T
	migrations *svmclient.Client
}

// record is the documented format.
type record struct {
	Version    int                        `json:"version"`
	Encryption map[string]json.RawMessage `json:"encryption"`
	Waiting    map[string]string          `json:"waiting"`
	Started    map[string]struct {
		Failures int `json:"failures"`
	} `json:"started"`
}

func newCluster(t *testing.T, options harness.Options) cluster {
	t.Helper()
	t.Parallel()
	h := harness.New(t, options)
	h.Install()
	migrations, err := svmclient.New(h.Config)
	h.Must(err)
	return cluster{T: h, t: t, migrations: migrations}
}

func (c cluster) start(flags ...string) *harness.Process {
	return c.StartController(append([]string{"--controllers=*,auto-trigger-controller", "--settle-period=1s", "--auto-trigger-poll-period=3s"}, flags...)...)
}

func (c cluster) staleWidgets(w harness.Widgets) harness.Widgets {
	c.t.Helper()
	w = c.InstallWidgets(w)
	c.SeedWidgets(w, "default", 3)
	c.SetStorageVersion(w, "v2")
	return w
}

func (c cluster) awaitStored(prefix, form string, n int) {
	c.t.Helper()
	c.Eventually(func(ctx context.Context) error { return c.Cluster.ExpectStored(ctx, prefix, map[string]int{form: n}) })
}

func (c cluster) awaitRecord(ready func(record) bool) {
	c.t.Helper()
	c.Eventually(func(ctx context.Context) error {
		holder, err := c.Kube.CoreV1().ConfigMaps(harness.ControllerNamespace).Get(ctx, recordName, metav1.GetOptions{})
		if err != nil {
			return err
		}
		var parsed record
		if err := json.Unmarshal([]byte(holder.Data["record.json"]), &parsed); err != nil || parsed.Version != 1 || !ready(parsed) {
			return fmt.Errorf("the record is %s", holder.Data["record.json"])
		}
		return nil
	})
}

func (c cluster) awaitAllHandled() {
	c.t.Helper()
	c.awaitRecord(func(r record) bool { return len(r.Started) == 0 })
}

// awaitPass returns once a new controller has read the record, and has had time to act on it.
func (c cluster) awaitPass(since time.Time) {
	c.t.Helper()
	c.Eventually(func(context.Context) error {
		entries, err := c.Cluster.Audit(harness.ControllerUser)
		reads := slices.DeleteFunc(entries, func(e harness.AuditEntry) bool {
			return e.Verb != "get" || e.ObjectRef.Name != recordName || e.Received.Before(since)
		})
		if len(reads) < 2 { // The second pass begins after the first has ended.
			return fmt.Errorf("%d passes so far", len(reads))
		}
		return err
	})
}

// migrationsOf returns a resource's migrations, or everyone's for "", oldest first.
func (c cluster) migrationsOf(ctx context.Context, resource string) ([]svmv1.StorageVersionMigration, error) {
	list, err := c.migrations.List(ctx, metav1.ListOptions{LabelSelector: "svm.dev/created-by=auto-trigger-controller"})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(list.Items, func(a, b svmv1.StorageVersionMigration) int {
		return a.CreationTimestamp.Compare(b.CreationTimestamp.Time)
	})
	return slices.DeleteFunc(list.Items, func(m svmv1.StorageVersionMigration) bool {
		return resource != "" && m.Spec.Resource.GroupResource().String() != resource
	}), nil
}

func (c cluster) expectMigrations(resource string, want int) {
	c.t.Helper()
	found, err := c.migrationsOf(c.t.Context(), resource)
	c.Must(err)
	if len(found) != want {
		c.t.Fatalf("%d migrations of %q, want %d:\n%s", len(found), resource, want, c.Kubectl("get", "svm", "--show-labels"))
	}
}
