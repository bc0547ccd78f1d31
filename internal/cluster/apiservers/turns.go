package apiservers

import (
	"net/http"
	"net/http/httptrace"
	"sync"
)

// inTurn lets one request at a time wait for a stream of an HTTP/2 connection. Any number may await their replies.
//
// Go counts the requests that wait as streams in use. Once they outnumber the server's
// limit, none of them is ever sent, and the connection hangs until they time out.
type inTurn struct {
	turn chan struct{}
	next http.RoundTripper
}

func newInTurn(next http.RoundTripper) inTurn {
	return inTurn{turn: make(chan struct{}, 1), next: next}
}

func (t inTurn) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	select {
	case t.turn <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	endTurn := sync.OnceFunc(func() { <-t.turn })
	defer endTurn()
	return t.next.RoundTrip(request.WithContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteHeaders: endTurn})))
}
