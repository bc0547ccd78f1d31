package apply

import (
	"context"
	"encoding/json"
	"os"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/types"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/engine/backup"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// save passes over an object that the folder must not take. Where a copy is needed, the gate has refused such a folder.
func (c *changer) save(ctx context.Context, original backup.Original) error {
	if c.folder.judge(ctx, original.Resource.GroupResource(), false).Verdict != verdict.Fine {
		return nil
	}
	err := c.originals.Save(ctx, original)
	if err == nil {
		c.saved.Store(true)
	}
	return err
}

// saveObjects saves a CRD's objects ahead of a plan.
func (c *changer) saveObjects(ctx context.Context, live *crdmodel.CRD) error {
	if err := c.cluster.SaveObjects(ctx, live, c.etcd, c.save); err != nil {
		return refusef("the originals could not be saved: %w", err)
	}
	c.objectsSaved = append(c.objectsSaved, live.Name)
	return nil
}

// saveOriginals saves each CRD, and its objects if they need it.
func (c *changer) saveOriginals(ctx context.Context, plans []plan.Plan) error {
	err := each(plans, func(p plan.Plan) error {
		if p.Live == nil {
			return nil
		}
		if err := c.saveDefinition(ctx, *p.Live); err != nil {
			return err
		}
		switch {
		case !needsOriginals(p, slices.Contains(c.objectsSaved, p.Name)):
			return nil
		case p.Unreadable:
			return c.cluster.SaveReadable(ctx, p.Live, c.etcd, c.save)
		}
		return c.cluster.SaveObjects(ctx, p.Live, c.etcd, c.save)
	})
	for _, p := range plans {
		if p.Migrates() && !p.Unreadable {
			c.objectsSaved = append(c.objectsSaved, p.Name)
		}
	}
	return err
}

// needsOriginals reports whether a CRD's objects are about to lose something, or to be migrated with no copy saved yet.
func needsOriginals(p plan.Plan, savedBefore bool) bool {
	firstMigration := p.Migrates() && !p.Unreadable && !savedBefore
	return firstMigration || len(p.Losses()) > 0
}

func (c *changer) saveDefinition(ctx context.Context, whole crdmodel.CRD) error {
	whole.SetGroupVersionKind(apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition"))
	text, err := json.Marshal(whole)
	if err != nil {
		return err
	}
	return c.save(ctx, backup.Original{
		Resource: crdmodel.CRDResource(),
		Name:     types.NamespacedName{Name: whole.Name},
		JSON:     text,
	})
}

// discardNeedlessOriginals removes the run's own folder after a success that lost nothing. It has
// every object, and with Helm's records the Secrets of whole releases, in plain files.
func (c *changer) discardNeedlessOriginals() {
	if c.Backup == "" || c.folder.chosen || c.mayLose.Load() {
		return
	}
	if err := os.RemoveAll(c.Backup); err != nil {
		c.warn("the originals are no longer needed, and could not be removed: " + err.Error())
		return
	}
	c.Backup = ""
}
