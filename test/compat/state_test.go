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

// catchUp rewrites the objects that a checkpoint calls done, as the release did, and returns the names of the rest.
func (s scene) catchUp(checkpoint string, resource schema.GroupVersionResource, nameOf func(int) string) (rest []string) {
	last := path.Base(decode[struct{ After string }](s.t, checkpoint).After)
	for i := range objects {
		if name := nameOf(i); name > last {
			rest = append(rest, name)
		} else {
			must(s.Dynamic.Resource(resource).Namespace("default").Patch(s.t.Context(), name, types.MergePatchType, []byte("{}"), metav1.PatchOptions{}))(s.t)
		}
	}
	if len(rest) == 0 || len(rest) >= objects-probed {
		s.t.Fatalf("a checkpoint with %d of %d objects left shows nothing", len(rest), objects)
	}
	return rest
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
		s.t.Errorf("want writes to just the objects that were left:\n%s", diff)
	}
}

func (s scene) expectCounts(counts svmv1.Counts) {
	s.t.Helper()
	if counts.Total != objects || counts.Rewritten != objects {
		s.t.Errorf("the counts are %+v, want the release's and the new ones to add up to %d rewritten", counts, objects)
	}
}

func testMigrations(s scene, dir string) {
	t := s.t
	finished, suspended := s.restore(s.load(dir, finishedFile)), s.restore(s.load(dir, suspendedFile))
	rest := s.catchUp(suspended.Status.Checkpoint, s.suspended.GVR("v2"), harness.WidgetName)
	untouched := s.Stored(migrationsPrefix + finished.Name)

	controller := s.startController()
	s.Kubectl("patch", "svm", suspended.Name, "--type=merge", `--patch={"spec":{"suspend":false,"maxQPS":0}}`)
	s.expectCounts(s.WaitPhase(suspended.Name, svmv1.PhaseSucceeded).Status.Counts)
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
	s.expectWritten(harness.ControllerUser, s.suspended.GVR("v2"), harness.WidgetName, rest)

	// The finished migration's objects are stale here, so that running it again would show.
	s.ExpectStored(s.finished.Prefix(), map[string]int{s.finished.APIVersion("v1"): objects})
	if diff := cmp.Diff(untouched, s.Stored(migrationsPrefix+finished.Name)); diff != "" {
		t.Errorf("the finished migration was written:\n%s", diff)
	}
	s.expectCounts(s.countsOf(s.startPlugin(s.Config, "wait", finished.Name, "-o=json")))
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
	rest := s.catchUp(saved.Checkpoints[0].Checkpoint, harness.Secrets, harness.SecretName)

	file := s.WriteFile("resume-*.json", []byte(text))
	s.expectCounts(s.countsOf(s.startPlugin(s.UserConfig(user, "system:masters"), "migrate", "secrets", "--key=k2", "--resume="+file, "-o=json")))
	s.ExpectStored(harness.SecretsPrefix, map[string]int{"k2": objects})
	s.expectWritten(user, harness.Secrets, harness.SecretName, rest)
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
