package check

import (
	"context"
	"fmt"
	"slices"
	"strings"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
)

// NoSuchCRDError says that a name fits no CRD, or several.
type NoSuchCRDError struct{ error }

// Resolve returns the CRD of each name, as kubectl takes it. It does not ask discovery, which a broken CRD may be missing from.
func (c *Cluster) Resolve(ctx context.Context, typed []string) ([]string, error) {
	if len(typed) == 0 {
		return nil, nil
	}
	matches := map[string][]string{}
	err := each(ctx, c.clients.CRDs.List, func(crd *crdmodel.CRD) {
		for _, word := range typed {
			if isNameOf(word, crd) {
				matches[word] = append(matches[word], crd.Name)
			}
		}
	})
	if err != nil {
		return nil, err
	}
	var names []string
	for _, word := range typed {
		switch len(matches[word]) {
		case 0:
			return nil, NoSuchCRDError{error: fmt.Errorf("no CRD defines %q", word)}
		case 1:
			names = append(names, matches[word][0])
		default:
			return nil, NoSuchCRDError{error: fmt.Errorf("%q can mean %s: add the group", word, plan.List(matches[word]))}
		}
	}
	return names, nil
}

func isNameOf(word string, crd *crdmodel.CRD) bool {
	name, group, qualified := strings.Cut(strings.ToLower(word), ".")
	if qualified && group != crd.Spec.Group {
		return false
	}
	names := crd.Spec.Names
	longNames := []string{names.Plural, names.Singular, strings.ToLower(names.Kind)}
	return slices.Contains(longNames, name) || slices.Contains(names.ShortNames, name)
}
