// Package fakeapi lets a unit test answer a client's requests in its own process, with no socket.
package fakeapi

import (
	"net/http"
	"net/http/httptest"

	"k8s.io/client-go/rest"
)

// Config returns a config whose every request goes to serve. Replies are JSON unless serve says otherwise.
func Config(serve http.HandlerFunc) *rest.Config {
	return &rest.Config{Host: "http://localhost", Transport: transport(serve), QPS: -1}
}

type transport http.HandlerFunc

func (serve transport) RoundTrip(request *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	recorder.Header().Set("Content-Type", "application/json")
	serve(recorder, request)
	response := recorder.Result()
	response.Request = request
	return response, nil
}
