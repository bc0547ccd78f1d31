package apply

import (
	"context"
	"encoding/json"
	"os"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/types"

	crdcheck "github.com/svm-controller/svm-controller/internal/crds/check"
	"github.com/svm-controller/svm-controller/internal/engine/backup"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// save passes over an object that the folder must not take. Where a copy is needed, the gate has seen to it that it does.
func (c *Changer) save(ctx context.Context, original backup.Original) error {
	if c.folder.judge(ctx, original.Resource.GroupResource(), false).Verdict != verdict.Fine {
		return nil
	}
	err := c.originals.Save(ctx, original)
	if err == nil {
		c.saved.Store(true)
	}
	return err
}

// SaveObjects saves a CRD's objects ahead of a plan.
func (c *Changer) SaveObjects(ctx context.Context, live *crdcheck.CRD) error {
	if err := c.Cluster.SaveObjects(ctx, live, c.Stored, c.save); err != nil {
		return Refusef("the originals could not be saved: %w", err)
	}
	c.objectsSaved = append(c.objectsSaved, live.Name)
	return nil
}

// saveOriginals saves each CRD, and its objects if they are about to be migrated for the first time, or to lose something.
func (c *Changer) saveOriginals(ctx context.Context, plans []crdcheck.Plan) error {
	err := each(plans, func(p crdcheck.Plan) error {
		if p.Live == nil {
			return nil
		}
		if err := c.saveDefinition(ctx, *p.Live); err != nil {
			return err
		}
		loses := len(p.Losses()) > 0
		switch {
		case p.Unreadable && loses:
			return c.Cluster.SaveReadable(ctx, p.Live, c.Stored, c.save)
		case !p.Unreadable && (loses || p.Migrates() && !slices.Contains(c.objectsSaved, p.Name)):
			return c.Cluster.SaveObjects(ctx, p.Live, c.Stored, c.save)
		}
		return nil
	})
	for _, p := range plans {
		if p.Migrates() && !p.Unreadable {
			c.objectsSaved = append(c.objectsSaved, p.Name)
		}
	}
	return err
}

func (c *Changer) saveDefinition(ctx context.Context, whole crdcheck.CRD) error {
	whole.SetGroupVersionKind(apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition"))
	text, err := json.Marshal(whole)
	if err != nil {
		return err
	}
	return c.save(ctx, backup.Original{Resource: crdResource(), Name: types.NamespacedName{Name: whole.Name}, JSON: text})
}

// discardNeedlessOriginals removes the run's own folder after a success that lost nothing. It has
// every object, and with Helm's records the Secrets of whole releases, in plain files.
func (c *Changer) discardNeedlessOriginals() {
	if c.Backup == "" || c.folder.chosen || c.mayLose.Load() {
		return
	}
	if err := os.RemoveAll(c.Backup); err != nil {
		c.Warn("the originals are no longer needed, and could not be removed: " + err.Error())
		return
	}
	c.Backup = ""
}
