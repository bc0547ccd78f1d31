package crdchange

import (
	"context"
	"encoding/json"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/svm-controller/svm-controller/internal/backup"
	"github.com/svm-controller/svm-controller/internal/preflight"
)

func (c *Changer) save(ctx context.Context, original backup.Original) error {
	err := c.originals.Save(ctx, original)
	if err == nil {
		c.saved.Store(true)
	}
	return err
}

// saveOriginals saves each CRD, and its objects if they are about to be migrated for the first time, or to lose something.
func (c *Changer) saveOriginals(ctx context.Context, plans []preflight.Plan) error {
	var withObjects []string
	for _, p := range plans {
		migrates := slices.ContainsFunc(p.Steps, func(s preflight.Step) bool { return s.Action == preflight.Migrate })
		if !p.Unreadable && (len(p.Losses()) > 0 || migrates && !slices.Contains(c.objectsSaved, p.Name)) {
			withObjects = append(withObjects, p.Name)
		}
	}
	c.objectsSaved = append(c.objectsSaved, withObjects...)
	return each(plans, func(p preflight.Plan) error {
		if p.Live == nil {
			return nil
		}
		whole := *p.Live
		whole.SetGroupVersionKind(apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition"))
		text, err := json.Marshal(whole)
		if err == nil {
			err = c.save(ctx, backup.Original{Resource: crdResource(), Name: types.NamespacedName{Name: p.Name}, JSON: text})
		}
		if err == nil && slices.Contains(withObjects, p.Name) {
			err = c.Cluster.SaveObjects(ctx, p.Live, c.Stored, c.save)
		}
		return err
	})
}
