package compat_test

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

func TestCarryOnFromReleasedState(t *testing.T) {
	t.Parallel()
	if *record != "" {
		t.Run("record", func(t *testing.T) {
			newScene(t).recordState(filepath.Join("testdata", "state", filepath.Base(*record)))
		})
	}
	releases := must(filepath.Glob(filepath.Join("testdata", "state", "*")))(t)
	if len(releases) == 0 {
		t.Fatal("no release is recorded")
	}
	for _, dir := range releases {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			run := func(name string, test func(scene, string)) {
				t.Run(name, func(t *testing.T) {
					own := s
					own.cluster = s.in(t)
					test(own, dir)
				})
			}
			run("migrations", testMigrations)
			run("resume file", testResumeFile)
			run("trigger record", testTriggerRecord)
		})
	}
}

func decode[V any](t *testing.T, text string) (value V) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return value
}

// restore puts a migration into etcd, as it would be there after an upgrade.
func (s scene) restore(text string) harness.Migration {
	m := decode[harness.Migration](s.t, text)
	must(s.Etcd.Put(s.t.Context(), migrationsPrefix+m.Name, text))(s.t)
	return m
}

// outlook is what a run has to do with a release's checkpoint.
type outlook struct {
	// writes names the objects that it has to write, apart from those that it may probe.
	writes []string
	counts svmv1.Counts
}

// catchUp rewrites the objects that a checkpoint calls done, as the release did. A run carries on after them.
// A checkpoint without a history cannot show that it is from this cluster, so the run starts over, and finds them current.
func (s scene) catchUp(text string, resource schema.GroupVersionResource, nameOf func(int) string) outlook {
	checkpoint := decode[struct {
		After   string
		History json.RawMessage
	}](s.t, text)
	// The release moved each object's one managedFields entry to the storage version.
	relabel := fmt.Appendf(nil, `[{"op": "replace", "path": "/metadata/managedFields/0/apiVersion", "value": %q}]`, resource.GroupVersion())
	var done, rest []string
	for i := range objects {
		name := nameOf(i)
		if name > path.Base(checkpoint.After) {
			rest = append(rest, name)
			continue
		}
		done = append(done, name)
		client := s.Dynamic.Resource(resource).Namespace("default")
		must(client.Patch(s.t.Context(), name, types.JSONPatchType, relabel, metav1.PatchOptions{}))(s.t)
	}
	if len(rest) == 0 || len(done) <= probed {
		s.t.Fatalf("a checkpoint with %d of %d objects left shows nothing", len(rest), objects)
	}
	if checkpoint.History == nil {
		return outlook{
			writes: slices.Concat(done[probed:], rest),
			counts: svmv1.Counts{Total: objects, Rewritten: int64(len(rest)), Current: int64(len(done))},
		}
	}
	return outlook{writes: rest, counts: svmv1.Counts{Total: objects, Rewritten: objects}}
}

// written returns the sorted names of the objects that a user has asked to write.
func (s scene) written(user string, resource schema.GroupVersionResource) (names []string) {
	for _, entry := range s.Audit(user) {
		if ref := entry.ObjectRef; entry.Verb == "patch" && ref.APIGroup == resource.Group && ref.Resource == resource.Resource {
			names = append(names, ref.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (s scene) expectWritten(user string, resource schema.GroupVersionResource, nameOf func(int) string, want []string) {
	s.t.Helper()
	got := slices.DeleteFunc(s.written(user, resource), func(name string) bool { return name < nameOf(probed) })
	if diff := cmp.Diff(want, got); diff != "" {
		s.t.Errorf("other objects were written than expected:\n%s", diff)
	}
}

func (s scene) expectCounts(got, want svmv1.Counts) {
	s.t.Helper()
	if got.Total != want.Total || got.Rewritten != want.Rewritten || got.Current != want.Current {
		s.t.Errorf("the counts are %+v, want %+v", got, want)
	}
}

func testMigrations(s scene, dir string) {
	t := s.t
	finished, suspended := s.restore(s.load(dir, finishedFile)), s.restore(s.load(dir, suspendedFile))
	want := s.catchUp(suspended.Status.Checkpoint, s.suspended.GVR("v2"), harness.WidgetName)
	untouched := s.Stored(migrationsPrefix + finished.Name)

	controller := s.startController()
	s.Kubectl("patch", "svm", suspended.Name, "--type=merge", `--patch={"spec":{"suspend":false,"maxQPS":0}}`)
	s.expectCounts(s.WaitPhase(suspended.Name, svmv1.PhaseSucceeded).Status.Counts, want.counts)
	s.ExpectStored(s.suspended.Prefix(), map[string]int{s.suspended.APIVersion("v2"): objects})
	if stored := s.CRD(s.suspended.Name()).Status.StoredVersions; !slices.Equal(stored, []string{"v2"}) {
		t.Errorf("storedVersions is %v", stored)
	}
	s.Eventually(func(ctx context.Context) error {
		events, err := s.Kube.CoreV1().Events("default").List(ctx, metav1.ListOptions{FieldSelector: "reason=Migrated,involvedObject.name=" + suspended.Name})
		if err == nil && len(events.Items) == 0 {
			return fmt.Errorf("%s has no Event with the reason Migrated", suspended.Name)
		}
		return err
	})
	s.Must(controller.Stop())
	s.expectWritten(harness.ControllerUser, s.suspended.GVR("v2"), harness.WidgetName, want.writes)

	// The finished migration's objects are stale here, so that running it again would show.
	s.ExpectStored(s.finished.Prefix(), map[string]int{s.finished.APIVersion("v1"): objects})
	if diff := cmp.Diff(untouched, s.Stored(migrationsPrefix+finished.Name)); diff != "" {
		t.Errorf("the finished migration was written:\n%s", diff)
	}
	s.expectCounts(s.countsOf(s.startPlugin(s.Config, "wait", finished.Name, "-o=json")), svmv1.Counts{Total: objects, Rewritten: objects})
}

// countsOf returns what a plugin that succeeds says of its one migration.
func (s scene) countsOf(plugin *harness.Process) svmv1.Counts {
	s.t.Helper()
	type output struct {
		Migrations [1]struct{ Counts svmv1.Counts }
	}
	return decode[output](s.t, s.expectExit(plugin, 0).Stdout).Migrations[0].Counts
}

func testResumeFile(s scene, dir string) {
	const user = "operator"
	text := s.load(dir, resumeFile)
	saved := decode[struct {
		Checkpoints [1]struct{ Checkpoint string }
	}](s.t, text)
	want := s.catchUp(saved.Checkpoints[0].Checkpoint, harness.Secrets, harness.SecretName)

	file := s.WriteFile("resume-*.json", []byte(text))
	plugin := s.startPlugin(s.UserConfig(user, "system:masters"), "migrate", "secrets", "--key=k2", "--resume="+file, "-o=json")
	s.expectCounts(s.countsOf(plugin), want.counts)
	s.ExpectStored(harness.SecretsPrefix, map[string]int{"k2": objects})
	s.expectWritten(user, harness.Secrets, harness.SecretName, want.writes)
}

// The record has Secrets as done, ConfigMaps as waiting, and a migration of Widgets as started.
func testTriggerRecord(s scene, dir string) {
	text := s.load(dir, triggerFile)
	started := decode[struct {
		Started map[string]struct{ Migration string }
	}](s.t, text).Started[s.triggered.Name()].Migration
	s.Kubectl("create", "configmap", triggerRecordName, "--namespace="+harness.ControllerNamespace, "--from-file="+triggerRecordKey+"="+s.WriteFile("record-*.json", []byte(text)))

	// A trigger that took this for a first install, or for other keys, would migrate Secrets too.
	s.startController("--controllers=*,auto-trigger-controller", "--auto-trigger-migrate-on-install", "--auto-trigger-include=secrets,configmaps,"+s.triggered.Name())
	s.awaitTriggerRecord(`"started":{}`)
	s.ExpectStored(s.triggered.Prefix(), map[string]int{s.triggered.APIVersion("v2"): objects})

	var got []string
	for _, m := range must(s.SVM.List(s.t.Context(), metav1.ListOptions{LabelSelector: "svm.dev/created-by=auto-trigger-controller"}))(s.t).Items {
		got = append(got, fmt.Sprintf("%s %s, under the recorded name: %t", m.Spec.Resource.Resource, m.Status.Phase, m.Name == started))
	}
	want := []string{"configmaps Succeeded, under the recorded name: false", "widgets Succeeded, under the recorded name: true"}
	if diff := cmp.Diff(want, got); diff != "" {
		s.t.Errorf("the trigger's migrations:\n%s", diff)
	}
	if names := s.written(harness.ControllerUser, harness.Secrets); len(names) > 0 {
		s.t.Errorf("Secrets were done, and %v were written again", names)
	}
}
