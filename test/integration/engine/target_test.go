package engine_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/etcd/live"
	"github.com/svm-controller/svm-controller/pkg/migrator"
	"github.com/svm-controller/svm-controller/test/harness"
)

func TestMainPathResourcesThatCannotBeMigrated(t *testing.T) {
	f := setUp(t)
	f.options.MonitorGracePeriod = 100 * time.Millisecond
	for _, c := range []struct {
		request migrator.Request
		reason  migrator.Reason
		message string
	}{
		{requestFor(schema.GroupVersionResource{Resource: "secrts"}), migrator.ReasonResourceNotFound, "did you mean secrets?"},
		{requestFor(schema.GroupVersionResource{Resource: "deployments"}), migrator.ReasonResourceNotFound, "did you mean deployments.apps?"},
		{migrator.Request{Resource: schema.GroupVersionResource{Version: "v9", Resource: "secrets"}}, migrator.ReasonResourceNotFound, "leave the version out"},
		{requestFor(schema.GroupVersionResource{Group: "authentication.k8s.io", Resource: "tokenreviews"}), migrator.ReasonNotMigratable, "patch"},
		{requestFor(schema.GroupVersionResource{Resource: "componentstatuses"}), migrator.ReasonNotMigratable, "patch"},
		{requestFor(schema.GroupVersionResource{Resource: "nodes"}, "default"), migrator.ReasonInvalidRequest, "cluster-scoped"},
		{migrator.Request{Resource: harness.Secrets, Subresource: "status"}, migrator.ReasonInvalidRequest, "no status subresource"},
		{requestFor(harness.Secrets, "../x"), migrator.ReasonInvalidRequest, "DNS label"},
	} {
		f.expectText(f.run(c.reason, c.request).Message, c.message)
	}
	f.options.RetryTimeout = time.Second
	f.config = f.UserConfig("nobody")
	unchecked := requestFor(harness.Secrets)
	unchecked.MinAssurance = migrator.Assumed
	f.expectText(f.run(migrator.ReasonForbidden, unchecked).Message, `cannot list resource "secrets"`)
}

func TestCRDThatAppearsInTheGracePeriod(t *testing.T) {
	f := setUp(t)
	f.options.MonitorGracePeriod = time.Hour
	w := harness.Widgets{Group: harness.UniqueName("late") + ".example.com"}
	wait := f.start(requestFor(w.GVR("")))
	f.await(migrator.ReasonWaitingForResource, w.Name())
	f.InstallWidgets(w)
	f.expectCounts(f.expect(migrator.ReasonMigrated, wait), migrator.Counts{})
}

func TestAPIServiceThatIsDown(t *testing.T) {
	f := setUp(t)
	group := harness.UniqueName("down") + ".example.com"
	// The Service does not exist, so the aggregator has no address to dial.
	f.Apply(fmt.Sprintf(`
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.%[1]s}
spec: {group: %[1]s, version: v1, groupPriorityMinimum: 100, versionPriority: 1, insecureSkipTLSVerify: true, service: {namespace: default, name: absent}}`, group))
	defer f.Kubectl("delete", "apiservice", "v1."+group)
	f.Kubectl("wait", "--for=condition=Available=False", "apiservice/v1."+group)

	w := f.staleWidgets(harness.Widgets{}, 2)
	f.run(migrator.ReasonMigrated, requestFor(w.GVR("")))
	f.expectForms(w, 0, 2)

	f.options.MonitorGracePeriod = time.Second
	status := f.run(migrator.ReasonResourceNotFound, requestFor(schema.GroupVersionResource{Group: group, Resource: "things"}))
	f.expectText(status.Message, "discovery of /apis/"+group)
}

func TestMainPathStoresWithTwoFacesStayUnchanged(t *testing.T) {
	f := setUpAlone(t, harness.Options{Encryption: harness.Encrypt([]string{"events", "horizontalpodautoscalers.autoscaling"}, harness.AESCBC("k1"), harness.Identity())})
	f.Apply(`
apiVersion: v1
kind: Event
metadata: {name: by-core, namespace: default}
involvedObject: {kind: Pod, namespace: default, name: p}
message: hello
---
apiVersion: events.k8s.io/v1
kind: Event
metadata: {name: by-events, namespace: default}
eventTime: "2026-01-01T00:00:00.000000Z"
regarding: {kind: Pod, namespace: default, name: p}
reportingController: example.com/test
reportingInstance: one
action: Test
reason: Testing
type: Normal
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: web, namespace: default}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  maxReplicas: 3
  metrics:
    - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}
    - {type: Resource, resource: {name: memory, target: {type: Utilization, averageUtilization: 60}}}`)
	f.RotateKeys(harness.Encrypt([]string{"events", "horizontalpodautoscalers.autoscaling"}, harness.AESCBC("k2"), harness.AESCBC("k1"), harness.Identity()))
	events := schema.GroupVersionResource{Group: "events.k8s.io", Version: "v1", Resource: "events"}
	autoscalers := schema.GroupVersionResource{Group: "autoscaling", Version: "v2", Resource: "horizontalpodautoscalers"}
	for _, c := range []struct {
		asked, read schema.GroupVersionResource
	}{{events, events}, {autoscalers.GroupResource().WithVersion("v1"), autoscalers}} {
		before := f.Snapshot(c.read)
		f.run(migrator.ReasonMigrated, migrator.Request{Resource: c.asked})
		f.ExpectStored("/registry/"+c.read.Resource+"/", map[string]int{"k2": len(before)})
		f.expectUnchanged(before, f.Snapshot(c.read))
	}
}

func TestMainPathSlowCreateIsWaitedFor(t *testing.T) {
	f := setUp(t)
	w := f.InstallWidgets(harness.Widgets{})
	held, letGo := make(chan struct{}), make(chan struct{})
	f.StartAdmissionWebhook(harness.Admission{
		Resource: w.GVR("").GroupResource(), Operations: []registrationv1.OperationType{registrationv1.Create},
		Validate: func(r *admissionv1.AdmissionRequest) error {
			if r.Name == "slow" {
				close(held)
				<-letGo
			}
			return nil
		},
	})
	created := make(chan error, 1)
	go func() {
		_, err := f.Dynamic.Resource(w.GVR("v1")).Namespace("default").Create(t.Context(), w.Object("v1", "default", "slow"), metav1.CreateOptions{})
		created <- err
	}()
	select {
	case <-held:
	case err := <-created:
		t.Fatalf("the create was not held: %v", err)
	}
	f.UpdateCRD(w.Name(), harness.StoreAs("v2"))
	f.options.SettlePeriod = 20 * time.Second
	_, releaseWrites := f.holdWrites() // So that the old form is still there to be seen.
	wait := f.start(requestFor(w.GVR("")))
	f.await(migrator.ReasonSettling, "stored as v2")
	close(letGo)
	f.Must(<-created)
	f.expectForms(w, 1, 0)
	releaseWrites()

	f.expect(migrator.ReasonMigrated, wait)
	f.expectForms(w, 0, 1)

	// The spec is old enough now, which its managedFields show without any waiting.
	f.options.SettlePeriod = 15 * time.Second
	f.run(migrator.ReasonMigrated, requestFor(w.GVR("")))
	for _, status := range f.statuses() {
		if status.Reason == migrator.ReasonSettling {
			t.Fatal("waited for a spec that had settled")
		}
	}
}

func TestStorageVersionMovesAwayAndBack(t *testing.T) {
	f := setUp(t)
	w := f.staleWidgets(harness.Widgets{}, 5)
	status := f.expect(migrator.ReasonMigrated, f.during(requestFor(w.GVR("")), func() {
		f.SetStorageVersion(w, "v1")
		f.SeedWidgets(w, "meanwhile", 2)
		f.SetStorageVersion(w, "v2")
	}))
	f.expectText(strings.Join(status.Warnings, " "), "started over")
	f.expectForms(w, 0, 7)
	f.expectStoredVersions(w, "v2")
}

func TestStorageVersionMovesJustBeforeTheTrim(t *testing.T) {
	f := setUp(t)
	w := f.staleWidgets(harness.Widgets{}, 3)
	request := requestFor(w.GVR(""))
	rollBack := sync.OnceValue(func() error { return f.Cluster.SetStorageVersion(t.Context(), w, "v1") })
	request.Record = func(context.Context, migrator.Status) error { return rollBack() }
	f.run(migrator.ReasonMigrated, request)
	f.expectForms(w, 3, 0)
	f.expectStoredVersions(w, "v1")
}

func TestNothingIsTrimmedEarly(t *testing.T) {
	f := setUp(t)
	w := f.staleWidgets(harness.Widgets{}, 2)
	partial := f.run(migrator.ReasonMigrated, requestFor(w.GVR(""), "default"))
	f.expectText(strings.Join(partial.Warnings, " "), "not trimmed")
	f.expectStoredVersions(w, "v1", "v2")

	unrecorded, pause := requestFor(w.GVR("")), make(chan struct{})
	unrecorded.Pause, unrecorded.Record = pause, func(context.Context, migrator.Status) error { return errors.New("no status") }
	wait := f.start(unrecorded)
	f.await(migrator.ReasonOutage, "saving the result")
	close(pause)
	if _, err := wait(); !errors.Is(err, migrator.ErrPaused) {
		t.Errorf("error = %v", err)
	}
	f.expectStoredVersions(w, "v1", "v2")

	f.proxy.SetHook(func(r *http.Request) harness.Fault {
		if isWriteOf(r, "status") {
			return harness.Fail(http.StatusUnprocessableEntity)
		}
		return nil
	})
	f.run(migrator.ReasonTrimFailed, requestFor(w.GVR("")))
}

func TestNoObjectsIsASuccess(t *testing.T) {
	f := setUp(t)
	w := f.staleWidgets(harness.Widgets{}, 0)
	f.run(migrator.ReasonMigrated, requestFor(w.GVR("")))
	f.expectStoredVersions(w, "v2")
}

func TestCheckpointIsVoidForOtherWork(t *testing.T) {
	f := setUp(t)
	w := f.staleWidgets(harness.Widgets{}, 6)
	f.proxy.SetHook(func(r *http.Request) harness.Fault {
		if r.Method == http.MethodPatch && strings.HasSuffix(r.URL.Path, harness.WidgetName(5)) {
			return harness.Fail(http.StatusUnprocessableEntity)
		}
		return nil
	})
	request := requestFor(w.GVR(""))
	request.DryRun = true
	request.Checkpoint, request.DryRun = f.run(migrator.ReasonObjectsFailed, request).Checkpoint, false
	request.Checkpoint = f.run(migrator.ReasonObjectsFailed, request).Checkpoint
	f.expectForms(w, 1, 5)

	f.proxy.SetHook(nil)
	f.SetStorageVersion(w, "v1")
	f.expectText(strings.Join(f.run(migrator.ReasonMigrated, request).Warnings, " "), "started over")
	f.expectForms(w, 6, 0)
	f.expectStoredVersions(w, "v1")
}

func TestTooLittleAssuranceTrimsNothing(t *testing.T) {
	f := setUp(t)
	w := f.staleWidgets(harness.Widgets{}, 3)
	request := requestFor(w.GVR(""))
	request.MinAssurance = migrator.Verified // Only etcd shows a storage version.
	f.expectText(f.run(migrator.ReasonAssuranceTooLow, request).Message, "is Agreed and not Verified")
	if stored := f.CRD(w.Name()).Status.StoredVersions; len(stored) != 2 {
		t.Errorf("storedVersions is %v", stored)
	}
	reader, err := live.Open(t.Context(), live.Config{Servers: []string{f.EtcdURL}})
	f.Must(err)
	f.options.Etcd = reader
	f.run(migrator.ReasonMigrated, request)
	f.expectForms(w, 0, 3)
}
