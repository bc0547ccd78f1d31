package migrate

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/migrate/selection"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

type spec = svmv1.StorageVersionMigrationSpec

func widgets(custom, untrimmed bool) []selection.Resource {
	gvr := schema.GroupVersionResource{Group: "example.com", Resource: "widgets"}
	return []selection.Resource{{Name: "widgets.example.com", GVR: gvr, Custom: custom, Untrimmed: untrimmed}}
}

func TestPlan(t *testing.T) {
	resources := append(widgets(true, false), selection.Resource{Name: "gizmos", Reason: svmv1.ReasonResourceNotFound, Message: "no such thing"})
	for _, key := range []*svmv1.Encryption{nil, {KeyName: "k2"}} {
		var keys selection.Keys
		if key != nil {
			keys.Encryption = *key
		}
		planned := Plan(resources, keys, spec{DryRun: true})
		want := spec{Resource: svmv1.Resource{Group: "example.com", Resource: "widgets"}, DryRun: true, Encryption: key}
		if diff := cmp.Diff(want, planned[0].Spec); diff != "" || planned[0].Phase != svmv1.PhasePending {
			t.Errorf("phase %s, spec:\n%s", planned[0].Phase, diff)
		}
		if m := planned[1]; m.Phase != svmv1.PhaseFailed || m.Resource != "gizmos" || m.Reason != svmv1.ReasonResourceNotFound || !m.Spec.DryRun {
			t.Errorf("an absent resource: %+v", m)
		}
	}
}

func TestOnlyAFailureIsRetried(t *testing.T) {
	for _, phase := range []svmv1.Phase{svmv1.PhasePending, svmv1.PhaseRunning, svmv1.PhaseSuspended, svmv1.PhaseSucceeded, svmv1.PhaseFailed} {
		m := Migration{Name: "first", Spec: spec{MaxQPS: 5}}
		m.Phase, m.Counts.Failed = phase, 3
		next, err := m.Retry()
		if refused := errors.As(err, new(RefusedError)); refused == (phase == svmv1.PhaseFailed) {
			t.Errorf("%s: error %v", phase, err)
		} else if !refused && (next.Name != "" || next.Phase != svmv1.PhasePending || next.Counts.Failed != 0 || !cmp.Equal(next.Spec, spec{MaxQPS: 5, RetryOf: "first"})) {
			t.Errorf("the retry is %+v", next)
		}
	}
}

func TestNeededPermissions(t *testing.T) {
	const objects = "get widgets.example.com, list widgets.example.com, patch widgets.example.com"
	const crds = "customresourcedefinitions.apiextensions.k8s.io"
	for name, test := range map[string]struct {
		resources []selection.Resource
		spec      spec
		want      string
	}{
		"no CRD":      {widgets(false, false), spec{}, objects},
		"subresource": {widgets(false, false), spec{Subresource: "status"}, objects + "/status"},
		"trimmed":     {widgets(true, false), spec{}, objects + ", get " + crds},
		"untrimmed":   {widgets(true, true), spec{}, objects + ", get " + crds + ", patch " + crds + "/status"},
		"dry run":     {widgets(true, true), spec{DryRun: true}, objects + ", get " + crds},
		"namespace":   {widgets(true, true), spec{Namespaces: []string{"a"}}, strings.ReplaceAll(objects, ".com", ".com in namespace a") + ", get " + crds},
	} {
		var got []string
		for _, p := range neededPermissions(&Plan(test.resources, selection.Keys{}, test.spec)[0]) {
			got = append(got, p.String())
		}
		if strings.Join(got, ", ") != test.want {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestFinish(t *testing.T) {
	full := &migrator.Error{Reason: migrator.ReasonEtcdFull}
	for name, test := range map[string]struct {
		last         migrator.Status
		err, stopped error
		want         string
	}{
		"success":                 {migrator.Status{Reason: migrator.ReasonMigrated}, nil, nil, "Succeeded Migrated earlier"},
		"success at the deadline": {migrator.Status{Reason: migrator.ReasonDryRunPassed}, nil, errDeadline, "Succeeded DryRunPassed earlier"},
		"failure":                 {migrator.Status{Checkpoint: "last"}, full, errDeadline, "Failed EtcdFull last"},
		"deadline":                {migrator.Status{Checkpoint: "last"}, context.Canceled, errDeadline, "Failed DeadlineExceeded last"},
		"signal":                  {migrator.Status{Checkpoint: "last"}, context.Canceled, context.Canceled, "Suspended Interrupted last"},
	} {
		var m Migration
		m.observe(migrator.Status{Reason: migrator.ReasonRewriting, Checkpoint: "earlier"})
		m.observe(test.last)
		m.finish(test.err, test.stopped, time.Unix(1, 0))
		if got := fmt.Sprintf("%s %s %s", m.Phase, m.Reason, m.Checkpoint); got != test.want || (m.CompletionTime != nil) != m.Phase.Finished() {
			t.Errorf("%s: got %q, completed at %v", name, got, m.CompletionTime)
		}
	}
}

func TestCheckpointsServeOnlyTheirScope(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	stopped := Plan(widgets(true, true), selection.Keys{}, spec{})
	stopped[0].Checkpoint, stopped[0].Backup = "saved", "/originals"
	file, err := saveCheckpoints("cluster-a", stopped)
	if err != nil {
		t.Fatal(err)
	}
	for name, test := range map[string]struct {
		spec spec
		want string
	}{
		"the same":       {spec{}, "saved"},
		"another rate":   {spec{MaxQPS: 5}, "saved"},
		"dry run":        {spec{DryRun: true}, ""},
		"namespaces":     {spec{Namespaces: []string{"a"}}, ""},
		"managed fields": {spec{ManagedFields: "Relabel"}, ""},
		"a key":          {spec{Encryption: &svmv1.Encryption{KeyName: "k2"}}, ""},
	} {
		next := Plan(widgets(true, true), selection.Keys{}, test.spec)
		saved, err := loadResumeFile(file, "cluster-a")
		if saved.giveCheckpoints(next); err != nil || saved.BackupDir != "/originals" || next[0].Checkpoint != test.want {
			t.Errorf("%s: checkpoint %q, error %v", name, next[0].Checkpoint, err)
		}
	}
	if _, err := loadResumeFile(file, "cluster-b"); err == nil {
		t.Error("another cluster's file was accepted")
	}
}

// A file is refused by name, or else gives a checkpoint only to a migration of the scope that it names.
func FuzzResumeFile(f *testing.F) {
	f.Add([]byte(`{"server":"a","checkpoints":[{"scope":{"resource":{"group":"example.com","resource":"widgets"}},"checkpoint":"c"}]}`))
	f.Add([]byte(`{"server":"a","checkpoints":[null,{"scope":{"encryption":{}},"checkpoint":"c"}],"backupDir":"b"}`))
	path := filepath.Join(f.TempDir(), "resume.json")
	f.Fuzz(func(t *testing.T, data []byte) {
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		saved, err := loadResumeFile(path, "a")
		if err != nil {
			if !strings.Contains(err.Error(), path) {
				t.Errorf("the error does not name the file: %v", err)
			}
			return
		}
		other := Plan(widgets(true, true), selection.Keys{}, spec{Namespaces: []string{"in-no-file"}})
		if saved.giveCheckpoints(other); saved.Server != "a" || other[0].Checkpoint != "" {
			t.Errorf("%s gave the checkpoint %q", data, other[0].Checkpoint)
		}
	})
}
