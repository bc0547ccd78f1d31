package engine_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/svm-controller/svm-controller/pkg/migrator"
	"github.com/svm-controller/svm-controller/test/harness"
)

func TestMainPathObjectsChangeBeforeTheirWrite(t *testing.T) {
	for _, verbs := range []string{"get,list,patch,create", "get,list,patch"} {
		t.Run(verbs, func(t *testing.T) {
			f := setUp(t)
			w, user := f.staleWidgets(harness.Widgets{}, 5), harness.UniqueName("user")
			f.Kubectl("create", "clusterrole", user, "--verb="+verbs, "--resource="+w.Name()+",crd,crd/status")
			f.Kubectl("create", "clusterrolebinding", user, "--clusterrole="+user, "--user="+user)
			f.config = harness.Via(f.proxy.URL, f.UserConfig(user))

			request := requestFor(w.GVR(""))
			request.ManagedFields = migrator.ManagedFieldsKeep // So that each write is a plain apply.
			request.MinAssurance = migrator.Assumed
			status := f.expect(migrator.ReasonMigrated, f.during(request, func() {
				widgets := f.Dynamic.Resource(w.GVR("v2")).Namespace("default")
				f.Must(widgets.Delete(t.Context(), harness.WidgetName(0), metav1.DeleteOptions{}))
				f.Must(widgets.Delete(t.Context(), harness.WidgetName(1), metav1.DeleteOptions{}))
				_, err := widgets.Create(t.Context(), w.Object("v2", "default", harness.WidgetName(1)), metav1.CreateOptions{})
				f.Must(err)
				f.patch(w.GVR("v2"), "default", harness.WidgetName(2), `{"spec":{"size":2}}`)
			}))
			f.expectCounts(status, migrator.Counts{Total: 5, Rewritten: 2, Superseded: 2, Deleted: 1})
			f.expectForms(w, 0, 4)
			if status.Assurance != migrator.Assumed {
				t.Errorf("assurance without access to the servers' signals = %s", status.Assurance)
			}
		})
	}
}

func (f *fixture) patch(resource schema.GroupVersionResource, namespace, name, body string) {
	f.t.Helper()
	_, err := f.Dynamic.Resource(resource).Namespace(namespace).Patch(f.t.Context(), name, types.MergePatchType, []byte(body), metav1.PatchOptions{FieldManager: "editor"})
	f.Must(err)
}

func TestMainPathObjectOutlivesItsNamespace(t *testing.T) {
	f := setUp(t)
	w, namespace := f.InstallWidgets(harness.Widgets{}), harness.UniqueName("gone")
	f.SeedWidgets(w, "default", 2)
	f.SeedWidgets(w, namespace, 1)
	f.SetStorageVersion(w, "v2")
	namespaces := f.Kube.CoreV1().Namespaces()
	f.Must(namespaces.Delete(t.Context(), namespace, metav1.DeleteOptions{}))
	terminating, err := namespaces.Get(t.Context(), namespace, metav1.GetOptions{})
	f.Must(err)
	terminating.Spec.Finalizers = nil
	_, err = namespaces.Finalize(t.Context(), terminating, metav1.UpdateOptions{})
	f.Must(err)
	if _, err := namespaces.Get(t.Context(), namespace, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Fatalf("the namespace is not gone: %v", err)
	}

	if harness.KubernetesMinor(t) < 37 { // Later servers allow updates in a namespace that is gone.
		f.AwaitRefusal(w.GVR("v2"), namespace, harness.WidgetName(0), "")
		status := f.run(migrator.ReasonObjectsFailed, requestFor(w.GVR("")))
		f.expectReport(status.Failures, harness.WidgetName(0), migrator.FailureNamespaceGone, "Recreating namespace "+namespace, "deletes the object")
		f.expectForms(w, 1, 2)
		f.expectStoredVersions(w, "v1", "v2")
		f.EnsureNamespace(namespace)
	}
	f.run(migrator.ReasonMigrated, requestFor(w.GVR("")))
	f.expectForms(w, 0, 3)
	f.expectStoredVersions(w, "v2")
}

func TestMainPathRefusedObjectsDoNotStopTheRest(t *testing.T) {
	f := setUp(t)
	w := f.staleWidgets(harness.Widgets{}, 30)
	f.Freeze(w.GVR("v2"), "default", harness.WidgetName(3))
	var objection atomic.Bool
	objection.Store(true)
	f.StartAdmissionWebhook(harness.Admission{Resource: w.GVR("").GroupResource(), Validate: func(r *admissionv1.AdmissionRequest) error {
		if r.Name == harness.WidgetName(20) && objection.Load() {
			return errors.New("not this \x1b[31mone")
		}
		return nil
	}})

	status := f.run(migrator.ReasonObjectsFailed, requestFor(w.GVR("")))
	f.expectCounts(status, migrator.Counts{Total: 30, Rewritten: 28, Failed: 2, Relabelled: 28})
	f.expectReport(status.Failures, harness.WidgetName(3), "Invalid", harness.FrozenMessage)
	f.expectText(status.Failures[1].Message, `not this \x1b[31mone`)
	f.expectForms(w, 2, 28)
	f.expectStoredVersions(w, "v1", "v2")

	// A retry touches only what failed, and one of those has been deleted.
	objection.Store(false)
	f.Kubectl("delete", w.Name(), harness.WidgetName(3), "--wait=false")
	var writes atomic.Int64
	f.proxy.SetHook(func(r *http.Request) harness.Fault {
		if isWrite(r) && strings.Contains(r.URL.Path, "/widgets/") {
			writes.Add(1)
		}
		return nil
	})
	retry := requestFor(w.GVR(""))
	retry.Checkpoint = status.Checkpoint
	f.expectCounts(f.run(migrator.ReasonMigrated, retry), migrator.Counts{Total: 30, Rewritten: 29, Deleted: 1, Relabelled: 29})
	if writes.Load() != 1 {
		t.Errorf("the retry made %d writes, want 1", writes.Load())
	}
	f.expectForms(w, 0, 29)
	f.expectStoredVersions(w, "v2")
}

func TestErrorsThatLookHarmlessAreNotBelieved(t *testing.T) {
	f := setUp(t)
	w := f.staleWidgets(harness.Widgets{}, 6)
	resource := w.GVR("").GroupResource()
	f.proxy.SetHook(func(r *http.Request) harness.Fault {
		switch {
		case isWriteOf(r, harness.WidgetName(1)):
			return harness.Reply(apierrors.NewNotFound(resource, harness.WidgetName(1)))
		case isWriteOf(r, harness.WidgetName(2)):
			return harness.Reply(apierrors.NewConflict(resource, harness.WidgetName(2), errors.New("busy")))
		case isWriteOf(r, harness.WidgetName(3)):
			return harness.Fail(http.StatusInternalServerError)
		case strings.HasSuffix(r.URL.Path, harness.WidgetName(4)):
			return func(w http.ResponseWriter, r *http.Request, _ http.Handler) { http.NotFound(w, r) }
		}
		return nil
	})
	status := f.run(migrator.ReasonObjectsFailed, requestFor(w.GVR("")))
	f.expectCounts(status, migrator.Counts{Total: 6, Rewritten: 2, Failed: 4, Relabelled: 2})
	f.expectForms(w, 4, 2)
	f.expectStoredVersions(w, "v1", "v2")
}

func TestRedirectedWriteIsNoSuccess(t *testing.T) {
	f := setUp(t)
	w := f.staleWidgets(harness.Widgets{}, 4)
	f.proxy.SetHook(func(r *http.Request) harness.Fault {
		for i, code := range []int{http.StatusMovedPermanently, http.StatusFound, http.StatusTemporaryRedirect} {
			if isWriteOf(r, harness.WidgetName(i)) && !r.URL.Query().Has("moved") {
				return func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
					http.Redirect(w, r, r.URL.RequestURI()+"&moved", code)
				}
			}
		}
		return nil
	})
	status := f.run(migrator.ReasonObjectsFailed, requestFor(w.GVR("")))
	f.expectReport(status.Failures, harness.WidgetName(0), "BadRequest", "a redirect turned the write into a read")
	f.expectForms(w, 2, 2) // A 307 keeps the method.
	f.expectStoredVersions(w, "v1", "v2")
}

func TestServerThatOffersOnlyJSON(t *testing.T) {
	f := setUp(t)
	w := f.staleWidgets(harness.Widgets{}, 3)
	f.proxy.SetHook(func(r *http.Request) harness.Fault {
		if !strings.Contains(r.URL.Path, "/widgets") {
			return nil
		}
		if !strings.HasSuffix(r.Header.Get("Accept"), "application/json") {
			return harness.Fail(http.StatusNotAcceptable)
		}
		r.Header.Set("Accept", "application/json")
		return nil
	})
	f.run(migrator.ReasonMigrated, requestFor(w.GVR("")))
	f.expectForms(w, 0, 3)
}

func TestObjectThatNoLongerFitsItsSchema(t *testing.T) {
	f := setUp(t)
	w := f.InstallWidgets(harness.Widgets{})
	f.SeedWidgets(w, "default", 3)
	f.patch(w.GVR("v1"), "default", harness.WidgetName(0), `{"spec":{"color":null}}`)
	f.patch(w.GVR("v1"), "default", harness.WidgetName(1), `{"spec":{"color":"hunter2"}}`)
	f.UpdateCRD(w.Name(), func(crd *apiextensionsv1.CustomResourceDefinition) {
		for _, version := range crd.Spec.Versions {
			version.Schema.OpenAPIV3Schema.Properties["spec"].Properties["color"] = apiextensionsv1.JSONSchemaProps{Type: "integer"}
		}
	})
	f.awaitApplyRefusal(w, harness.WidgetName(1))
	before := f.Snapshot(w.GVR("v1"))

	status := f.run(migrator.ReasonObjectsFailed, requestFor(w.GVR("")))
	f.expectCounts(status, migrator.Counts{Total: 3, Current: 1, Failed: 2})
	f.expectText(status.Failures[0].Message, ".spec.color")
	if text := fmt.Sprintf("%+v", status); strings.Contains(text, "hunter2") {
		t.Errorf("a field's value is in the status: %s", text)
	}
	f.expectUnchanged(before, f.Snapshot(w.GVR("v1")))
}

func (f *fixture) awaitApplyRefusal(w harness.Widgets, name string) {
	f.t.Helper()
	f.Eventually(func(ctx context.Context) error {
		if f.dryApply(ctx, w, "v2", name) == nil {
			return errors.New("still accepted")
		}
		return nil
	})
}

func (f *fixture) dryApply(ctx context.Context, w harness.Widgets, version, name string) error {
	object := w.Object(version, "default", name)
	delete(object.Object, "spec")
	_, err := f.Dynamic.Resource(w.GVR(version)).Namespace("default").Apply(ctx, name, object, metav1.ApplyOptions{FieldManager: "probe", DryRun: []string{metav1.DryRunAll}})
	return err
}

func TestMainPathAwkwardSecretsAreRewrittenUnchanged(t *testing.T) {
	f := setUpAlone(t, harness.Options{Encryption: harness.EncryptSecrets("k1")})
	f.SeedSecrets("leaving", 1, 16)
	f.SeedSecrets("default", 3, 16)
	f.patch(harness.Secrets, "default", harness.SecretName(0), `{"immutable":true}`)
	f.patch(harness.Secrets, "default", harness.SecretName(1), `{"metadata":{"finalizers":["example.com/hold"]}}`)
	f.patch(harness.Secrets, "default", harness.SecretName(2), `{"metadata":{"managedFields":[{}]}}`)
	f.Kubectl("delete", "secret", harness.SecretName(1), "--wait=false")
	f.Kubectl("delete", "namespace", "leaving", "--wait=false")
	f.RotateKeys(harness.EncryptSecrets("k2", "k1"))
	before := f.Snapshot(harness.Secrets)
	if owners := before["default/"+harness.SecretName(2)].GetManagedFields(); len(owners) > 0 {
		t.Fatalf("managedFields were not cleared: %v", owners)
	}

	f.expectCounts(f.run(migrator.ReasonMigrated, requestFor(harness.Secrets)), migrator.Counts{Total: 4, Rewritten: 4})
	f.ExpectStored(harness.SecretsPrefix, map[string]int{"k2": 4})
	f.expectUnchanged(before, f.Snapshot(harness.Secrets))

	again := f.run(migrator.ReasonMigrated, requestFor(harness.Secrets))
	f.expectCounts(again, migrator.Counts{Total: 4, Current: 4})
	f.expectText(strings.Join(again.Warnings, " "), "may not have loaded it")
}

func TestNewerLimitRangeRefusesAClaim(t *testing.T) {
	f := setUp(t)
	namespace := harness.UniqueName("limited")
	claims := schema.GroupVersionResource{Version: "v1", Resource: "persistentvolumeclaims"}
	f.EnsureNamespace(namespace)
	f.Apply(fmt.Sprintf(`
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: large, namespace: %[1]s}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 10Gi}}}
---
apiVersion: v1
kind: LimitRange
metadata: {name: small, namespace: %[1]s}
spec: {limits: [{type: PersistentVolumeClaim, max: {storage: 1Gi}}]}`, namespace))
	f.AwaitRefusal(claims, namespace, "large", "")
	f.expectReport(f.run(migrator.ReasonObjectsFailed, requestFor(claims, namespace)).Failures, "large", "Forbidden", "maximum storage")
}

func TestStatusSubresourceGetsPastAWebhook(t *testing.T) {
	f := setUp(t)
	w := f.staleWidgets(harness.Widgets{}, 3)
	f.StartAdmissionWebhook(harness.Admission{Resource: w.GVR("").GroupResource(), Validate: func(*admissionv1.AdmissionRequest) error {
		return errors.New("no updates")
	}})
	request := requestFor(w.GVR(""))
	request.ManagedFields = migrator.ManagedFieldsKeep
	f.run(migrator.ReasonObjectsFailed, request)
	before := f.Snapshot(w.GVR("v2"))

	request.Subresource = "status"
	f.run(migrator.ReasonMigrated, request)
	f.expectForms(w, 0, 3)
	f.expectUnchanged(before, f.Snapshot(w.GVR("v2")))
}
