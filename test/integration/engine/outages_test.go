package engine_test

import (
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
	"github.com/svm-controller/svm-controller/pkg/migrator"
	"github.com/svm-controller/svm-controller/test/harness"
)

func TestOutageInTheMiddleIsWaitedOut(t *testing.T) {
	for name, outage := range map[string]struct {
		fault harness.Fault
		cause string
	}{
		"cut":       {harness.Cut(), "Patch "},
		"500":       {harness.Fail(http.StatusInternalServerError), "widget-"},
		"503":       {harness.Fail(http.StatusServiceUnavailable), "widget-"},
		"throttled": {harness.Throttle(1), "widget-"},
	} {
		t.Run(name, func(t *testing.T) {
			f := setUp(t)
			w := f.staleWidgets(harness.Widgets{}, 60)
			var writes, refused atomic.Int64
			f.proxy.SetHook(func(r *http.Request) harness.Fault {
				if r.Method == http.MethodPatch && writes.Add(1) > 20 {
					refused.Add(1)
					return outage.fault
				}
				return nil
			})
			wait := f.start(requestFor(w.GVR("")))
			f.await(migrator.ReasonOutage, outage.cause)
			time.Sleep(12 * time.Second) // Longer than one object's retries last.
			f.proxy.SetHook(nil)

			f.expect(migrator.ReasonMigrated, wait)
			f.expectForms(w, 0, 60)
			if refused.Load() > 150 {
				t.Errorf("%d requests during the outage: the migration did not back off as a whole", refused.Load())
			}
		})
	}
}

func TestLostRepliesAndThrottlingRedoNothing(t *testing.T) {
	f := setUp(t)
	w := f.staleWidgets(harness.Widgets{}, 60)
	var writes, throttled atomic.Int64
	f.options.Observer.Throttled = func(d time.Duration) { throttled.Add(int64(d)) }
	f.proxy.SetHook(func(r *http.Request) harness.Fault {
		if r.Method != http.MethodPatch {
			return nil
		}
		return map[int64]harness.Fault{3: harness.Throttle(1), 7: harness.CutAfter()}[writes.Add(1)%10]
	})
	f.run(migrator.ReasonMigrated, requestFor(w.GVR("")))
	f.expectForms(w, 0, 60)
	stored, err := f.Etcd.Get(t.Context(), w.Prefix()+"default/"+harness.WidgetName(30))
	f.Must(err)
	if version := stored.Kvs[0].Version; version != 2 {
		t.Errorf("an object was stored %d times, want its creation and one rewrite", version)
	}
	if time.Duration(throttled.Load()) < time.Second {
		t.Errorf("time throttled = %s", time.Duration(throttled.Load()))
	}
}

func TestWebhookOutage(t *testing.T) {
	f := setUp(t)
	w := f.InstallWidgets(harness.Widgets{})
	f.SeedWidgets(w, "default", 10)
	f.SeedWidgets(w, "other", 10)
	f.SetStorageVersion(w, "v2")
	webhook := f.StartAdmissionWebhook(harness.Admission{
		Resource: w.GVR("").GroupResource(), Namespace: "default", Validate: func(*admissionv1.AdmissionRequest) error { return nil },
	})
	webhook.Down()

	f.options.RetryTimeout = 2 * time.Second
	status := f.run(migrator.ReasonObjectsFailed, requestFor(w.GVR("")))
	f.expectReport(status.Failures, harness.WidgetName(9), "InternalError", "failed calling webhook")
	f.expectForms(w, 10, 10)

	f.options.RetryTimeout = time.Hour
	wait := f.start(requestFor(w.GVR("")))
	f.await(migrator.ReasonOutage, "failed calling webhook")
	f.Must(webhook.Up())
	f.expect(migrator.ReasonMigrated, wait)
	f.expectForms(w, 0, 20)
}

func TestMainPathAPIServerRestarts(t *testing.T) {
	f := setUpAlone(t, harness.Options{})
	w := f.staleWidgets(harness.Widgets{}, 40)
	wait := f.during(requestFor(w.GVR("")), f.Servers[0].Stop)
	f.await(migrator.ReasonOutage, "")
	f.Must(f.Servers[0].Start(t.Context()))

	status := f.expect(migrator.ReasonMigrated, wait)
	f.expectCounts(status, migrator.Counts{Total: 40, Rewritten: 40, Relabelled: 40})
	f.expectForms(w, 0, 40)
	if len(status.Warnings) > 0 {
		t.Errorf("warnings: %v", status.Warnings)
	}
}

func TestPauseAndResumeKeepExactCounts(t *testing.T) {
	f := setUp(t)
	w := f.staleWidgets(harness.Widgets{}, 80)
	request, pause := requestFor(w.GVR("")), make(chan struct{})
	request.Pause = pause
	paused, err := f.during(request, func() { close(pause) })()
	if done := paused.Counts.Done(); !errors.Is(err, migrator.ErrPaused) || done == 0 || done == 80 {
		t.Fatalf("error %v after %d objects", err, done)
	}
	f.expectForms(w, 80-int(paused.Counts.Rewritten), int(paused.Counts.Rewritten))
	f.expectStoredVersions(w, "v1", "v2")

	request.Pause, request.Checkpoint = nil, paused.Checkpoint
	f.expectCounts(f.run(migrator.ReasonMigrated, request), migrator.Counts{Total: 80, Rewritten: 80, Relabelled: 80})
	f.expectForms(w, 0, 80)
}

func TestContinueTokenExpires(t *testing.T) {
	f := setUpUncached(t)
	w := f.staleWidgets(harness.Widgets{}, 30)
	var continued, expired atomic.Int64
	f.proxy.SetHook(func(r *http.Request) harness.Fault {
		if !isListOf(r, "widgets") {
			return nil
		}
		query := r.URL.Query()
		query.Set("limit", "20") // A server may return fewer than were asked for.
		if r.URL.RawQuery = query.Encode(); query.Get("continue") == metaclient.FirstPageToken() {
			return nil
		}
		switch continued.Add(1) {
		case 1:
			return harness.Fail(http.StatusGone) // Without a fresh token, so the list starts again.
		case 2:
			return harness.Cut()
		case 3: // A real compaction, after which the server offers a fresh token.
			if put, err := f.Etcd.Put(r.Context(), "/tick", ""); err == nil {
				if _, err := f.Etcd.Compact(r.Context(), put.Header.Revision); err == nil {
					expired.Add(1)
				}
			}
		}
		return nil
	})
	f.expectCounts(f.run(migrator.ReasonMigrated, requestFor(w.GVR(""))), migrator.Counts{Total: 30, Rewritten: 30, Relabelled: 30})
	f.expectForms(w, 0, 30)
	// Four get the first list to its end, and the list after the writes takes one more.
	if continued.Load() != 5 || expired.Load() != 1 {
		t.Errorf("%d continued lists and %d compactions, want 5 and 1", continued.Load(), expired.Load())
	}
}

func TestConversionWebhookChokesOnLargePages(t *testing.T) {
	f := setUpUncached(t)
	webhook := f.StartConversionWebhook(nil)
	w := f.staleWidgets(harness.Widgets{Conversion: webhook.Conversion}, 40)
	// The server converts a list item by item as it reads them, so the proxy plays the limit.
	f.proxy.SetHook(func(r *http.Request) harness.Fault {
		if isListOf(r, "widgets") && len(r.URL.Query().Get("limit")) > 1 {
			return harness.Reply(apierrors.NewInternalError(errors.New("conversion webhook for Widget failed: request entity too large")))
		}
		return nil
	})
	webhook.MaxObjects.Store(9)
	f.expectCounts(f.run(migrator.ReasonMigrated, requestFor(w.GVR(""))), migrator.Counts{Total: 40, Rewritten: 40, Relabelled: 40})
	f.expectForms(w, 0, 40)
}

func TestListThatNeverSyncs(t *testing.T) {
	for name, fault := range map[string]harness.Fault{"hangs": harness.Block(nil), "throttled": harness.Throttle(1), "broken": harness.Fail(http.StatusInternalServerError)} {
		t.Run(name, func(t *testing.T) {
			f := setUp(t)
			w := f.staleWidgets(harness.Widgets{ClusterScoped: true}, 2)
			f.options.MonitorSyncTimeout = time.Second
			f.proxy.SetHook(func(r *http.Request) harness.Fault {
				if isListOf(r, "widgets") {
					return fault
				}
				return nil
			})
			f.expectText(f.run(migrator.ReasonMonitorNotSynced, requestFor(w.GVR(""))).Message, w.Name(), "could not be listed")
			f.expectStoredVersions(w, "v1", "v2")
		})
	}
}

func TestMainPathUndecryptableSecret(t *testing.T) {
	f := setUpAlone(t, harness.Options{Encryption: harness.EncryptSecrets("k1")})
	for _, namespace := range []string{"a", "b", "c"} {
		f.SeedSecrets(namespace, 5, 16)
	}
	bad := harness.SecretsPrefix + "b/" + harness.SecretName(2)
	f.Servers[0].Stop()
	_, err := f.Etcd.Put(t.Context(), bad, "k8s:enc:aescbc:v1:lost:"+strings.Repeat("x", 64))
	f.Must(err)
	f.Must(f.Servers[0].WriteEncryption(harness.EncryptSecrets("k2", "k1")))
	f.Must(f.Servers[0].Launch()) // It never becomes ready.

	status := f.run(migrator.ReasonMonitorNotSynced, requestFor(harness.Secrets))
	f.expectText(status.Message, "b/"+harness.SecretName(2))
	f.expectReport(status.Failures, harness.SecretName(2), migrator.FailureUnreadable)
	f.expectCounts(status, migrator.Counts{Total: 15, Rewritten: 14, Failed: 1})
	f.ExpectStored(harness.SecretsPrefix, map[string]int{"k2": 14, "lost": 1})
}
