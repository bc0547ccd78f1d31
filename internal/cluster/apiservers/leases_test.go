package apiservers

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
)

func TestAStartingServerGetsTimeToMakeItsLease(t *testing.T) {
	var lists atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		lease := ""
		if lists.Add(1) > 1 {
			lease = `{"metadata":{"name":"cp1","resourceVersion":"1"},"spec":{"renewTime":"2026-01-01T00:00:00.000000Z"}}`
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"apiVersion":"coordination.k8s.io/v1","kind":"LeaseList","items":[%s]}`, lease)
	}))
	defer server.Close()
	config := &rest.Config{Host: server.URL}
	conn, err := newConn(config, "")
	if err != nil {
		t.Fatal(err)
	}
	defer conn.close()

	live, err := NewPool(config, clock.RealClock{}).liveLeases(t.Context(), conn)
	if err != nil || !slices.Equal(live, []string{"cp1"}) {
		t.Errorf("got %v and %v", live, err)
	}
}
