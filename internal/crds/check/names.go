package check

import (
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
)

// NoSuchCRDError says that a name fits no CRD, or several.
type NoSuchCRDError struct{ error }

// Resolve returns the CRD of each name, as kubectl takes it. It does not ask discovery, which a broken CRD may be missing from.
func (c *Cluster) Resolve(ctx context.Context, typed []string) (names []string, _ error) {
	if len(typed) == 0 {
		return nil, nil
	}
	matches := map[string][]string{}
	err := each(ctx, c.crds.List, func(item *CRD) {
		own := item.Spec.Names
		for _, word := range typed {
			name, group, qualified := strings.Cut(strings.ToLower(word), ".")
			if (!qualified || group == item.Spec.Group) && slices.Contains(append([]string{own.Plural, own.Singular, strings.ToLower(own.Kind)}, own.ShortNames...), name) {
				matches[word] = append(matches[word], item.Name)
			}
		}
	})
	if err != nil {
		return nil, err
	}
	for _, word := range typed {
		switch len(matches[word]) {
		case 0:
			return nil, NoSuchCRDError{fmt.Errorf("no CRD defines %q", word)}
		case 1:
			names = append(names, matches[word][0])
		default:
			return nil, NoSuchCRDError{fmt.Errorf("%q can mean %s: add the group", word, list(matches[word]))}
		}
	}
	return names, nil
}

// CRD reads one whole.
func (c *Cluster) CRD(ctx context.Context, name string) (*CRD, error) {
	return apierror.Retried(ctx, func() (*CRD, error) { return c.crds.Get(ctx, name, metav1.GetOptions{}) })
}
