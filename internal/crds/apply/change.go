// Package apply has the two operations that change CRDs: Upgrade and Repair. Each has package check make plans, puts
// them before the gate, saves whatever it is about to change, and takes the steps of one stage. Then it plans again from
// what the cluster holds, so another run carries on after any interruption.
package apply

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/svm-controller/svm-controller/internal/cluster"
	crdcheck "github.com/svm-controller/svm-controller/internal/crds/check"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/crds/references"
	"github.com/svm-controller/svm-controller/internal/engine/writer"
	"github.com/svm-controller/svm-controller/internal/etcd"
	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

// minSettlePeriod is for a CRD that has only just been written: a server goes on storing the old version for a moment.
const minSettlePeriod = 2 * time.Second

const atOnce = 8

// Options are those that Upgrade and Repair share. The functions, and the clock and progress in Migrate, must be set.
type Options struct {
	AllowFieldLoss bool
	AllowUnsafe    bool
	AllowDeletion  bool
	DryRun         bool
	// Migrate has all but the Migrations.
	Migrate migrate.Options
	// Confirm is called before anything is changed. Its error ends the run.
	Confirm func([]plan.Plan) error
	Note    func(string)
}

// Result is what was planned at the start, and what came of it.
type Result struct {
	Plans      []plan.Plan
	Migrations migrate.Migrations
	// LeftOut is as in crdcheck.Result.
	LeftOut  []string
	Warnings []string
	// Changed means that something was written.
	Changed bool
	// Backup is where the originals are, if they were kept.
	Backup string
}

// changer is one run.
type changer struct {
	Options
	Result

	clients *cluster.Clients
	cluster *crdcheck.Cluster
	// etcd is nil without access to it.
	etcd       etcd.Reader
	crds       *definitions
	references *references.Client
	folder     *folder
	originals  migrator.Backup

	// confirmed means that the dry runs have passed, and that the user has agreed to the plans.
	confirmed bool
	// warning guards Warnings.
	warning sync.Mutex
	// saved means that there is something in originals.
	saved atomic.Bool
	// mayLose means that the originals may have something that the cluster lacks.
	mayLose atomic.Bool
	// objectsSaved names the CRDs whose objects are among the originals.
	objectsSaved []string
}

func newChanger(clients *cluster.Clients, options Options) *changer {
	c := &changer{
		Options:    options,
		clients:    clients,
		cluster:    crdcheck.NewCluster(clients),
		etcd:       options.Migrate.Engine.Etcd,
		crds:       newDefinitions(clients, options.gate()),
		references: references.New(clients),
		folder:     newFolder(clients, options),
		originals:  migrate.NewBackup(options.Migrate.BackupDir, clients.Clock.Now()),
	}
	c.Migrate.Engine.SettlePeriod = max(options.Migrate.Engine.SettlePeriod, minSettlePeriod)
	if !migrate.RunsInPod(clients.Config) { // In a Pod, the engine must see that no folder was given.
		c.Migrate.BackupDir = c.originals.Location()
	}
	return c
}

// finish returns the result. succeeded means that every step was taken.
func (c *changer) finish(succeeded bool) Result {
	engineSaved := slices.ContainsFunc(c.Migrations, func(migration migrate.Migration) bool { return migration.Backup != "" })
	if c.saved.Load() || engineSaved {
		c.Backup = c.originals.Location()
	}
	if succeeded && !engineSaved {
		c.discardNeedlessOriginals()
	}
	return c.Result
}

// refusef returns the error of a run that has failed, or must not go on.
func refusef(format string, args ...any) error {
	return migrate.RefusedError{Err: fmt.Errorf(format, args...)}
}

// warn adds each warning once. It is safe for concurrent use.
func (c *changer) warn(warning string) {
	c.warning.Lock()
	defer c.warning.Unlock()
	if !slices.Contains(c.Warnings, warning) {
		c.Warnings = append(c.Warnings, warning)
	}
}

// handOver leaves us owning no field of the CRDs that this run has written, or that an interrupted one has.
func (c *changer) handOver(ctx context.Context) error {
	if c.DryRun {
		return nil
	}
	return each(c.Plans, func(p plan.Plan) error {
		interrupted := p.Live != nil && crdmodel.From(p.Live).SpecOwnedBy(writer.FieldManager)
		if !c.Changed && !interrupted {
			return nil
		}
		return c.crds.handOver(ctx, p.Name)
	})
}

func each(plans []plan.Plan, do func(plan.Plan) error) error {
	var group errgroup.Group
	group.SetLimit(atOnce)
	for _, p := range plans {
		group.Go(func() error { return do(p) })
	}
	return group.Wait()
}
