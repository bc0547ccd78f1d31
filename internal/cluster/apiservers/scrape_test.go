package apiservers

import (
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/client-go/rest"
)

// A server sends only the families that are named, so each one that is read must be asked for.
func TestScrapeAsksForWhatItReads(t *testing.T) {
	registry := prometheus.NewRegistry()
	for _, name := range []string{"process_start_time_seconds", "apiserver_request_total", "unread"} {
		registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name:        name,
			ConstLabels: prometheus.Labels{"resource": "secrets", "version": "v1", "verb": "GET"},
		}, func() float64 { return 7 }))
	}
	server := httptest.NewTLSServer(promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	defer server.Close()
	conn, err := newConn(&rest.Config{Host: server.URL, TLSClientConfig: rest.TLSClientConfig{Insecure: true}}, "")
	if err != nil {
		t.Fatal(err)
	}
	defer conn.close()

	metrics, err := conn.scrape(t.Context(), true)
	if err != nil || metrics.Started != 7 || len(metrics.Traffic) != 1 {
		t.Errorf("got %+v and %v, want the start time and the traffic of Secrets", metrics, err)
	}
	contentType, body, err := conn.getMetrics(t.Context(), []string{"process_start_time_seconds"})
	if err != nil {
		t.Fatal(err)
	}
	sent, err := decode(contentType, body, func([]byte) bool { return true })
	if err != nil || len(sent) != 1 {
		t.Errorf("the server sent %v (%v), want only the family that was asked for", sent, err)
	}
}

func TestAFailedScrapeNamesItsCauseAndNotTheFamilies(t *testing.T) {
	untrusted := httptest.NewTLSServer(nil)
	defer untrusted.Close()
	conn, err := newConn(&rest.Config{Host: untrusted.URL}, "")
	if err != nil {
		t.Fatal(err)
	}
	defer conn.close()

	_, err = conn.scrape(t.Context(), false)
	if err == nil || !strings.Contains(err.Error(), `/metrics": tls: failed to verify certificate`) {
		t.Errorf("got %v, want the cause just after the path", err)
	}
}
