// Package apply takes the steps of the plans that upgrade and repair make. It saves whatever it changes first.
package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/dynamic"

	"github.com/svm-controller/svm-controller/internal/cluster"
	crdcheck "github.com/svm-controller/svm-controller/internal/crds/check"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/references"
	"github.com/svm-controller/svm-controller/internal/engine/writer"
	"github.com/svm-controller/svm-controller/internal/etcd"
	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

// minSettlePeriod is for a CRD that has only just been written: a server goes on storing the old version for a moment.
const minSettlePeriod = 2 * time.Second

const atOnce = 8

// Options are those that upgrade and repair share. The functions, and the clock and progress in Migrate, must be set.
type Options struct {
	AllowFieldLoss, AllowUnsafe, AllowDeletion bool
	DryRun                                     bool
	// Migrate has all but the Migrations.
	Migrate migrate.Options
	// Confirm is called before anything is changed. Its error ends the run.
	Confirm func([]crdcheck.Plan) error
	Note    func(string)
}

// Etcd says where the stored bytes can be read, if anywhere.
func (o Options) Etcd() etcd.Reader { return o.Migrate.Engine.Etcd }

// Result is what was planned at the start, and what came of it.
type Result struct {
	Plans      []crdcheck.Plan
	Migrations migrate.Migrations
	Warnings   []string
	// Changed means that something was written. Backup is where the originals are, if they were kept.
	Changed bool
	Backup  string
}

// Changer is one run.
type Changer struct {
	Options
	Result
	// Cluster and Stored are for the caller's reads too. Stored is nil without access to etcd.
	Cluster *crdcheck.Cluster
	Stored  etcd.Reader

	warning    sync.Mutex
	clients    *cluster.Clients
	crds       *definitions
	objects    dynamic.Interface
	references *references.Client
	originals  migrator.Backup
	saved      atomic.Bool
	folder     *folder
	// mayLose means that the originals may have what the cluster no longer does.
	mayLose atomic.Bool
	// objectsSaved names the CRDs whose objects have been.
	objectsSaved []string
}

// New returns a Changer, which must be closed.
func New(clients *cluster.Clients, o Options) (*Changer, error) {
	c := &Changer{Options: o, clients: clients, originals: migrate.NewBackup(o.Migrate.BackupDir, o.Migrate.Engine.Clock.Now())}
	c.Migrate.Engine.SettlePeriod = max(o.Migrate.Engine.SettlePeriod, minSettlePeriod)
	if !migrate.RunsInPod(clients.Config) { // There the engine must see that no folder was given.
		c.Migrate.BackupDir = c.originals.Location()
	}
	var errs [6]error
	c.folder, errs[5] = newFolder(clients, o)
	c.Cluster, errs[0] = crdcheck.New(clients)
	c.references = references.New(clients)
	c.crds, errs[2] = newDefinitions(clients, o.Migrate.Engine.Clock, o.Gate())
	c.Stored = o.Etcd()
	c.objects, errs[4] = dynamic.NewForConfig(clients.Config)
	return c, errors.Join(errs[:]...)
}

// Close returns the result. finished means that every step was taken.
func (c *Changer) Close(finished bool) Result {
	engineSaved := slices.ContainsFunc(c.Migrations, func(m migrate.Migration) bool { return m.Backup != "" })
	if c.saved.Load() || engineSaved {
		c.Backup = c.originals.Location()
	}
	if finished && !engineSaved {
		c.discardNeedlessOriginals()
	}
	return c.Result
}

// Refusef returns the error of a run that has failed, or must not go on.
func Refusef(format string, args ...any) error {
	return migrate.RefusedError{Err: fmt.Errorf(format, args...)}
}

// Warn adds each warning once. It is safe for concurrent use.
func (c *Changer) Warn(warnings ...string) {
	c.warning.Lock()
	defer c.warning.Unlock()
	for _, warning := range warnings {
		if !slices.Contains(c.Warnings, warning) {
			c.Warnings = append(c.Warnings, warning)
		}
	}
}

// Undo writes a CRD that takes an earlier step back.
func (c *Changer) Undo(ctx context.Context, next *crdcheck.CRD) error {
	c.Changed = true
	return c.crds.write(ctx, next, false)
}

// HandOver leaves us owning no field of the CRDs that this run has written, or that an interrupted one has.
func (c *Changer) HandOver(ctx context.Context, plans []crdcheck.Plan) error {
	return each(plans, func(p crdcheck.Plan) error {
		if c.DryRun || !c.Changed && (p.Live == nil || !crdmodel.From(p.Live).SpecOwnedBy(writer.FieldManager)) {
			return nil
		}
		return c.crds.handOver(ctx, p.Name)
	})
}

func each(plans []crdcheck.Plan, do func(crdcheck.Plan) error) error {
	var group errgroup.Group
	group.SetLimit(atOnce)
	for _, p := range plans {
		group.Go(func() error { return do(p) })
	}
	return group.Wait()
}
