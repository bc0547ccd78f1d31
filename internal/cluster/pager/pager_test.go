package pager

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
)

// reply is a page with that continue token, or an error.
type reply struct {
	token string
	err   error
}

func TestEach(t *testing.T) {
	throttled := apierrors.NewTooManyRequests("busy", 0)
	expired := apierrors.NewResourceExpired("too old")
	for name, test := range map[string]struct {
		pager     Pager[*metav1.ListMeta]
		replies   []reply
		wantAsked []string // limit/token/resourceVersion
		wantPages int
		wantErr   error
	}{
		"only the first page names a resourceVersion": {
			pager:     Pager[*metav1.ListMeta]{First: metav1.ListOptions{ResourceVersion: "7"}},
			replies:   []reply{{token: "a"}, {}},
			wantAsked: []string{"500//7", "500/a/"},
			wantPages: 2,
		},
		"an error that passes is retried": {
			replies:   []reply{{token: "a"}, {err: throttled}, {}},
			wantAsked: []string{"500//", "500/a/", "500/a/"},
			wantPages: 2,
		},
		"an error that lasts is not the end of the list": {
			replies:   slices.Repeat([]reply{{err: throttled}}, 6),
			wantAsked: slices.Repeat([]string{"500//"}, 6),
			wantErr:   throttled,
		},
		"pages stay smaller after one was too large": {
			replies:   []reply{{err: metaclient.ErrTooLarge}, {token: "a"}, {}},
			wantAsked: []string{"500//", "62//", "62/a/"},
			wantPages: 2,
		},
		"one object that is too large": {
			pager:     Pager[*metav1.ListMeta]{First: metav1.ListOptions{Limit: 2}},
			replies:   []reply{{err: metaclient.ErrTooLarge}, {err: metaclient.ErrTooLarge}},
			wantAsked: []string{"2//", "1//"},
			wantErr:   metaclient.ErrTooLarge,
		},
		"Recover chooses how to go on, and nothing else is retried": {
			pager: Pager[*metav1.ListMeta]{Recover: func(options *metav1.ListOptions, err error) error {
				if !apierrors.IsResourceExpired(err) {
					return err
				}
				options.Continue = "fresh"
				return nil
			}},
			replies:   []reply{{token: "a"}, {err: expired}, {err: throttled}},
			wantAsked: []string{"500//", "500/a/", "500/fresh/"},
			wantPages: 1,
			wantErr:   throttled,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var asked []string
				test.pager.List = func(_ context.Context, options metav1.ListOptions) (*metav1.ListMeta, error) {
					next := test.replies[len(asked)]
					asked = append(asked, fmt.Sprintf("%d/%s/%s", options.Limit, options.Continue, options.ResourceVersion))
					return &metav1.ListMeta{Continue: next.token}, next.err
				}
				pages := 0
				err := test.pager.Each(t.Context(), func(*metav1.ListMeta) { pages++ })
				if !errors.Is(err, test.wantErr) || pages != test.wantPages {
					t.Errorf("%d pages and %v, want %d and %v", pages, err, test.wantPages, test.wantErr)
				}
				if !slices.Equal(asked, test.wantAsked) {
					t.Errorf("asked for %q, want %q", asked, test.wantAsked)
				}
			})
		})
	}
}
