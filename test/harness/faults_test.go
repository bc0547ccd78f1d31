package harness_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/svm-controller/svm-controller/test/harness"
)

func TestProxyInjectsFaults(t *testing.T) {
	h := shared.For(t)
	proxy := h.StartProxy(nil)
	clients, err := harness.NewClients(harness.Via(proxy.URL, h.Config))
	h.Must(err)
	noReply := func(err error) bool { return err != nil && apierrors.ReasonForError(err) == metav1.StatusReasonUnknown }

	for name, tt := range map[string]struct {
		fault  harness.Fault
		want   func(error) bool
		stored int
	}{
		"none":      {nil, func(err error) bool { return err == nil }, 1},
		"cut":       {harness.Cut(), noReply, 0},
		"cut after": {harness.CutAfter(), noReply, 1},
		"throttle":  {harness.Throttle(1), apierrors.IsTooManyRequests, 0},
		"500":       {harness.Fail(http.StatusInternalServerError), apierrors.IsInternalError, 0},
		"410":       {harness.Fail(http.StatusGone), apierrors.IsResourceExpired, 0},
	} {
		proxy.SetHook(func(*http.Request) harness.Fault { return tt.fault })
		secret := harness.NewSecret(harness.UniqueName("proxied"), 1)
		err := clients.Kube.CoreV1().RESTClient().Post().Namespace("default").Resource("secrets").Body(secret).MaxRetries(0).Do(t.Context()).Error()
		if stored := len(h.Stored(harness.SecretsPrefix + "default/" + secret.Name)); !tt.want(err) || stored != tt.stored {
			t.Errorf("%s: error %v and %d stored, want %d stored", name, err, stored, tt.stored)
		}
	}

	proxy.SetHook(nil)
	ctx, cancel := context.WithTimeout(t.Context(), harness.Timeout)
	defer cancel()
	watch, err := clients.Kube.CoreV1().Namespaces().Watch(ctx, metav1.ListOptions{})
	h.Must(err)
	if _, open := <-watch.ResultChan(); !open {
		t.Error("a watch through the proxy delivered nothing")
	}
}

func TestBalancerReachesEveryServer(t *testing.T) {
	h := shared.For(t)
	const roundTrip = 20 * time.Millisecond
	link, err := h.StartSlowLink(roundTrip)
	h.Must(err)
	started := map[string]bool{}
	for range h.Servers {
		config := harness.Via(link.URL, h.Config)
		config.Dial = new(net.Dialer).DialContext // A dialer of its own gets a connection of its own.
		clients, err := harness.NewClients(config)
		h.Must(err)
		begin := time.Now()
		metrics, err := clients.Kube.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(t.Context())
		h.Must(err)
		if took := time.Since(begin); took < 2*roundTrip {
			t.Errorf("a handshake and a request took only %s", took)
		}
		_, rest, _ := strings.Cut(string(metrics), "\nprocess_start_time_seconds")
		start, _, _ := strings.Cut(rest, "\n")
		started[start] = true
	}
	if len(started) != len(h.Servers) {
		t.Errorf("reached servers started at %v, want %d", started, len(h.Servers))
	}
}

func TestWebhooksActAndGoDown(t *testing.T) {
	h := shared.For(t)
	conversion := h.StartConversionWebhook(nil)
	w := h.InstallWidgets(harness.Widgets{Conversion: conversion.Conversion})
	h.SeedWidgets(w, "default", 1)
	touch := func(ctx context.Context) (map[string]string, error) {
		object, err := h.Dynamic.Resource(w.GVR("v2")).Namespace("default").Patch(ctx, harness.WidgetName(0), types.MergePatchType, []byte("{}"), metav1.PatchOptions{})
		if err != nil {
			return nil, err
		}
		return object.GetLabels(), nil
	}

	conversion.Down()
	if _, err := touch(t.Context()); err == nil {
		t.Error("a conversion worked with the webhook down")
	}
	h.Must(conversion.Up())

	resource := w.GVR("v1").GroupResource()
	h.StartAdmissionWebhook(harness.Admission{Resource: resource, Mutate: func(*admissionv1.AdmissionRequest) string {
		return `[{"op": "add", "path": "/metadata/labels", "value": {"mutated": "yes"}}]`
	}})
	deny := h.StartAdmissionWebhook(harness.Admission{Resource: resource, Namespace: "default", Validate: func(*admissionv1.AdmissionRequest) error {
		return errors.New("not today")
	}})
	if _, err := touch(t.Context()); err == nil || !strings.Contains(err.Error(), "not today") {
		t.Errorf("got %v, want the webhook's denial", err)
	}
	h.Must(deny.Remove(t.Context()))
	if labels, err := touch(t.Context()); err != nil || labels["mutated"] != "yes" {
		t.Errorf("got labels %v and error %v, want the webhook's label", labels, err)
	}
}
