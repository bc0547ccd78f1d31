// Package pager is the one loop over the pages of a list. A list ends at its last page or with an error, never in silence.
//
// client-go's pager cannot ask for a failed page again with another limit or token, which a list needs to get past an
// object that is too large or unreadable.
package pager

import (
	"context"
	"errors"
	"iter"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
)

// DefaultLimit is the page size that kubectl and client-go use.
const DefaultLimit = 500

// Pager reads one list.
type Pager[Page metav1.ListInterface] struct {
	// List reads one page. It is the List method of any client-go client, or a metaclient Lister.
	List func(context.Context, metav1.ListOptions) (Page, error)
	// First asks for the first page. A Limit of 0 means DefaultLimit.
	First metav1.ListOptions
	// Recover is called when a page fails. It returns nil to have the page asked for again, with the options as it
	// leaves them, or else the error that ends the list.
	//
	// Without it, an error that may pass is retried for a few seconds, and a page that is too large is made smaller.
	Recover func(options *metav1.ListOptions, err error) error
}

// FromEtcd asks for a first page that bypasses the watch cache where the API server allows it.
// Only kube-apiserver understands its token: it is not for aggregated APIs.
func FromEtcd(limit int64) metav1.ListOptions {
	return metav1.ListOptions{Limit: limit, Continue: metaclient.FirstPageToken()}
}

// GiveUp is a Recover that retries nothing, for a caller that retries the whole list.
func GiveUp(_ *metav1.ListOptions, err error) error { return err }

// Pages yields each page in turn, or an error as its last value. The next page is asked for with the continue token
// that the caller leaves in this one.
func (p Pager[Page]) Pages(ctx context.Context) iter.Seq2[Page, error] {
	return func(yield func(Page, error) bool) {
		options := p.First
		if options.Limit == 0 {
			options.Limit = DefaultLimit
		}
		for {
			page, err := p.read(ctx, &options)
			if !yield(page, err) || err != nil || page.GetContinue() == "" {
				return
			}
			// The token holds the resourceVersion, and the API server refuses to be given both.
			options.Continue = page.GetContinue()
			options.ResourceVersion = ""
			options.ResourceVersionMatch = ""
		}
	}
}

// Each visits every page.
func (p Pager[Page]) Each(ctx context.Context, visit func(Page)) error {
	for page, err := range p.Pages(ctx) {
		if err != nil {
			return err
		}
		visit(page)
	}
	return nil
}

func (p Pager[Page]) read(ctx context.Context, options *metav1.ListOptions) (Page, error) {
	list := func() (Page, error) { return p.List(ctx, *options) }
	read, recoverFrom := list, p.Recover
	if p.Recover == nil {
		read = func() (Page, error) { return apierror.Retried(ctx, list) }
		recoverFrom = shrink
	}
	for {
		page, err := read()
		if err == nil {
			return page, nil
		}
		if err := recoverFrom(options, err); err != nil {
			var none Page
			return none, err
		}
	}
}

func shrink(options *metav1.ListOptions, err error) error {
	if !errors.Is(err, metaclient.ErrTooLarge) || options.Limit == 1 {
		return err
	}
	options.Limit = max(options.Limit/8, 1)
	return nil
}
