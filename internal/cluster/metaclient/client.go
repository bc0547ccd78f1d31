// Package metaclient makes the engine's requests. It goes around client-go's
// REST client, which retries 429s unseen, reads replies of any size, and logs
// their bodies at high verbosity.
package metaclient

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metascheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
)

const (
	// requestTimeout outlasts the API server's own, whose error says more.
	requestTimeout = 70 * time.Second
	// maxReplyBytes holds any one object, and bounds the memory that a page can take. It is
	// just under a power of two, so that a buffer does not double once more for the last bytes.
	maxReplyBytes = 8_000_000
)

// ErrTooLarge says that a reply was abandoned because of its size.
var ErrTooLarge = errors.New("the reply is larger than 8 MB")

// Client sends requests once each, with a timeout and without a rate limit.
type Client struct {
	http *http.Client
	base url.URL
}

// New returns a client for the cluster at config.
func New(config *rest.Config) (*Client, error) {
	config = rest.CopyConfig(config)
	config.DisableCompression = true // The API server's CPU is the limit.
	if config.UserAgent == "" {
		config.UserAgent = rest.DefaultKubernetesUserAgent()
	}
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	base, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	return &Client{http: client, base: *base}, nil
}

// Through returns a client that sends the same requests over other connections.
func (c *Client) Through(client *http.Client) *Client { return &Client{http: client, base: c.base} }

// Request is a GET or, with a PatchType, a PATCH. No other method can be sent.
type Request struct {
	Path      string
	Query     url.Values
	Accept    string
	PatchType types.PatchType
	Patch     []byte
}

// Reply is a successful response.
type Reply struct {
	Body []byte
	// Date is the server's clock, or zero if it gave none.
	Date time.Time
}

// Do sends a request. A refusal is returned as a *StatusError of apimachinery.
func (c *Client) Do(ctx context.Context, request Request) (Reply, error) {
	var body bytes.Buffer
	// The server parses each media type in Accept several times a request, so offer the others only if it refuses the first.
	first := request
	first.Accept, _, _ = strings.Cut(request.Accept, ",")
	header, err := c.stream(ctx, first, &body)
	if apierrors.IsNotAcceptable(err) {
		header, err = c.stream(ctx, request, &body)
	}
	date, _ := http.ParseTime(header.Get("Date"))
	return Reply{Body: body.Bytes(), Date: date}, err
}

// Size returns the size of an object. Its bytes are counted and dropped, never decoded.
func (c *Client) Size(ctx context.Context, path string) (int64, error) {
	var size byteCounter
	_, err := c.stream(ctx, Request{Path: path, Accept: AcceptProtobuf}, &size)
	return int64(size), err
}

type byteCounter int64

func (c *byteCounter) Write(p []byte) (int, error) {
	*c += byteCounter(len(p))
	return len(p), nil
}

func (c *Client) stream(ctx context.Context, request Request, to io.Writer) (http.Header, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	target := c.base
	target.Path = strings.TrimSuffix(target.Path, "/") + request.Path
	target.RawPath = ""
	target.RawQuery = request.Query.Encode()
	method := http.MethodGet
	if request.PatchType != "" {
		method = http.MethodPatch
	}
	httpRequest, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(request.Patch))
	if err != nil {
		return nil, err
	}
	httpRequest.Header.Set("Accept", request.Accept)
	if request.PatchType != "" {
		httpRequest.Header.Set("Content-Type", string(request.PatchType))
	}
	response, err := c.http.Do(httpRequest)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, refusal(response)
	}
	// net/http follows a 301, 302 or 303 with a GET, whose answer would pass for that of a write that was not needed.
	if response.Request.Method != method {
		return nil, apierrors.NewBadRequest("a redirect turned the write into a read: connect to the address that it leads to")
	}
	size, err := io.Copy(to, io.LimitReader(response.Body, maxReplyBytes+1))
	switch {
	case size > maxReplyBytes:
		return nil, ErrTooLarge
	case err != nil:
		return nil, apierror.Outage{Err: err}
	}
	return response.Header, nil
}

func refusal(response *http.Response) error {
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes)) // The code alone is an answer.
	decoded, _, _ := metascheme.Codecs.UniversalDeserializer().Decode(body, nil, nil)
	retryAfter, _ := strconv.ParseInt(response.Header.Get("Retry-After"), 10, 32)
	status, ok := decoded.(*metav1.Status)
	if !ok {
		// A proxy's page could hold anything, so only the code is kept.
		method := response.Request.Method
		generic := apierrors.NewGenericServerResponse(response.StatusCode, method, schema.GroupResource{}, "", response.Status, 0, false)
		status = &generic.ErrStatus
	}
	status.Code = int32(response.StatusCode)
	if retryAfter > 0 {
		if status.Details == nil {
			status.Details = &metav1.StatusDetails{}
		}
		status.Details.RetryAfterSeconds = int32(retryAfter)
	}
	return &apierrors.StatusError{ErrStatus: *status}
}
