package metaclient

import (
	"bytes"
	"context"
	"errors"
	"net/url"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metascheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
)

// Values for Request.Accept. Plain JSON comes last, for aggregated servers that offer nothing else.
const (
	AcceptJSON     = runtime.ContentTypeJSON
	AcceptProtobuf = runtime.ContentTypeProtobuf + "," + AcceptJSON
	AcceptMetadata = runtime.ContentTypeProtobuf + asMetadata + "," + AcceptJSON + asMetadata + "," + AcceptJSON

	asMetadata         = ";g=meta.k8s.io;v=v1;as=PartialObjectMetadata"
	acceptMetadataList = runtime.ContentTypeProtobuf + asMetadata + "List," + AcceptJSON + asMetadata + "List," + AcceptJSON
)

// Metadata decodes the metadata of the object in a reply.
func (r Reply) Metadata() (*metav1.ObjectMeta, error) {
	var object metav1.PartialObjectMetadata
	if err := r.decode(&object); err != nil {
		return nil, err
	}
	if object.Name == "" {
		return nil, errMalformed()
	}
	return &object.ObjectMeta, nil
}

// Page is one page of a list.
type Page struct {
	metav1.PartialObjectMetadataList
	// Bytes is the size of the reply.
	Bytes int
}

// List reads a page of metadata. The first page is as fresh as etcd.
func (c *Client) List(ctx context.Context, path string, limit int, token string) (*Page, error) {
	query := url.Values{"limit": {strconv.Itoa(limit)}}
	if token != "" {
		query.Set("continue", token)
	}
	return c.list(ctx, path, query)
}

// Lister returns List in the form that a pager takes. Of the options, it reads only the limit and the continue token.
func (c *Client) Lister(path string) func(context.Context, metav1.ListOptions) (*Page, error) {
	return func(ctx context.Context, options metav1.ListOptions) (*Page, error) {
		return c.List(ctx, path, int(options.Limit), options.Continue)
	}
}

// ListNamed lists one object, and so shows it as lists do.
func (c *Client) ListNamed(ctx context.Context, path, name string) (*Page, error) {
	byName := fields.OneTermEqualSelector(metav1.ObjectNameField, name)
	return c.list(ctx, path, url.Values{"limit": {"1"}, "fieldSelector": {byName.String()}})
}

// Compacted reports whether etcd has dropped its history up to a resourceVersion.
func (c *Client) Compacted(ctx context.Context, path, resourceVersion string) (bool, error) {
	_, err := c.list(ctx, path, url.Values{
		"limit":                {"1"},
		"resourceVersion":      {resourceVersion},
		"resourceVersionMatch": {string(metav1.ResourceVersionMatchExact)},
	})
	if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
		return true, nil
	}
	return false, err
}

func (c *Client) list(ctx context.Context, path string, query url.Values) (*Page, error) {
	reply, err := c.Do(ctx, Request{Path: path, Query: query, Accept: acceptMetadataList})
	if err != nil {
		return nil, err
	}
	page := &Page{Bytes: len(reply.Body)}
	return page, reply.decode(&page.PartialObjectMetadataList)
}

// protobufMagic begins every object in Kubernetes' protobuf encoding. Nothing else may reach the universal
// deserializer, which would read an empty reply, or a line of text, as YAML.
const protobufMagic = "k8s\x00"

// decode refuses whatever is not an API object, so that a stray 200 is never an empty list.
func (r Reply) decode(into runtime.Object) error {
	if !bytes.HasPrefix(r.Body, []byte(protobufMagic)) {
		if json.Unmarshal(r.Body, into) != nil {
			return errMalformed()
		}
		if kind := into.GetObjectKind().GroupVersionKind().Kind; kind == "" || kind == "Status" {
			return errMalformed()
		}
		return nil
	}
	decoded, _, err := metascheme.Codecs.UniversalDeserializer().Decode(r.Body, nil, into)
	if err != nil || decoded != into {
		return errMalformed()
	}
	return nil
}

// errMalformed leaves out the decoder's own error, which can quote the reply.
func errMalformed() error {
	return apierrors.NewInternalError(errors.New("the reply is not the API object that was asked for"))
}
