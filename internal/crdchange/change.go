// Package crdchange takes the steps of the plans that upgrade and repair make. It saves whatever it changes first.
package crdchange

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/internal/backup"
	"github.com/svm-controller/svm-controller/internal/crd"
	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/internal/preflight"
	"github.com/svm-controller/svm-controller/internal/references"
	"github.com/svm-controller/svm-controller/internal/selection"
	"github.com/svm-controller/svm-controller/internal/storage"
	"github.com/svm-controller/svm-controller/internal/writer"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

// minSettlePeriod is for a CRD that has only just been written: a server goes on storing the old version for a moment.
const minSettlePeriod = 2 * time.Second

// Options are those that upgrade and repair share. The functions, and the clock and progress in Migrate, must be set.
type Options struct {
	AllowFieldLoss, DryRun bool
	// Migrate has all but the Migrations.
	Migrate migrate.Options
	// Confirm is called before anything is changed. Its error ends the run.
	Confirm func([]preflight.Plan) error
	Note    func(string)
}

// Etcd says where the stored bytes can be read, if anywhere.
func (o Options) Etcd() storage.EtcdConfig { return storage.EtcdConfig(o.Migrate.Engine.Etcd) }

// Result is what was planned at the start, and what came of it.
type Result struct {
	Plans      []preflight.Plan
	Migrations migrate.Migrations
	Warnings   []string
	// Changed means that something was written. Backup is then where the originals are.
	Changed bool
	Backup  string
}

// Changer is one run.
type Changer struct {
	Options
	Result
	// Cluster and Stored are for the caller's reads too. Stored is nil without access to etcd.
	Cluster *preflight.Cluster
	Stored  *storage.Etcd

	config     *rest.Config
	crds       *definitions
	objects    dynamic.Interface
	references *references.Client
	originals  migrator.Backup
	saved      atomic.Bool
	// objectsSaved names the CRDs whose objects have been.
	objectsSaved []string
}

// New returns a Changer, which must be closed.
func New(config *rest.Config, o Options) (*Changer, error) {
	c := &Changer{Options: o, config: config, originals: migrate.NewBackup(o.Migrate.BackupDir, o.Migrate.Engine.Clock.Now())}
	c.Migrate.BackupDir, c.Migrate.Engine.SettlePeriod = c.originals.Location(), max(o.Migrate.Engine.SettlePeriod, minSettlePeriod)
	var errs [5]error
	c.Cluster, errs[0] = preflight.New(config)
	c.references, errs[1] = references.New(config)
	c.crds, errs[2] = newDefinitions(config, o.Migrate.Engine.Clock)
	c.Stored, errs[3] = storage.OpenEtcd(o.Etcd())
	c.objects, errs[4] = dynamic.NewForConfig(config)
	return c, errors.Join(errs[:]...)
}

// Close returns the result.
func (c *Changer) Close() Result {
	if c.Stored != nil {
		_ = c.Stored.Close()
	}
	if c.saved.Load() {
		c.Backup = c.originals.Location()
	}
	return c.Result
}

// Refusef returns the error of a run that has failed, or must not go on.
func Refusef(format string, args ...any) error {
	return migrate.RefusedError{Err: fmt.Errorf(format, args...)}
}

// Admit is the one gate before a stage. It reports whether there is anything to do.
func (c *Changer) Admit(ctx context.Context, plans []preflight.Plan) (proceed bool, _ error) {
	first := c.Plans == nil
	if first {
		c.Plans = append([]preflight.Plan{}, plans...)
	}
	var obstacles, losses []string
	for _, p := range plans {
		if err := c.crds.observe(p.Name, p.Live); err != nil {
			return false, err
		}
		obstacles, losses = append(obstacles, prefixed(p.Name, p.Obstacles)...), append(losses, prefixed(p.Name, p.Losses())...)
	}
	switch {
	case len(obstacles) > 0:
		return false, Refusef("it cannot go on:\n%s", strings.Join(obstacles, "\n"))
	case len(losses) > 0 && !c.AllowFieldLoss:
		return false, Refusef("fields would be lost, or objects left invalid:\n%s\nMove or correct those values first, or add --allow-field-loss, which saves the originals and goes on", strings.Join(losses, "\n"))
	case !slices.ContainsFunc(plans, func(p preflight.Plan) bool { return len(p.Steps) > 0 }):
		return false, nil
	}
	if !first {
		known := len(c.Warnings)
		c.Warn(losses...)
		for _, loss := range c.Warnings[known:] {
			c.Note("Loses: " + loss)
		}
		return true, nil
	}
	if err := c.tryFirstWrites(ctx, plans); err != nil || c.DryRun {
		return false, err
	}
	for _, warning := range c.Warnings {
		c.Note("Warning: " + warning)
	}
	if err := c.Confirm(plans); err != nil {
		return false, migrate.RefusedError{Err: err}
	}
	c.Warn(losses...)
	return true, nil
}

func prefixed(name string, texts []string) (all []string) {
	for _, text := range texts {
		all = append(all, name+": "+text)
	}
	return all
}

// Warn adds each warning once.
func (c *Changer) Warn(warnings ...string) {
	for _, warning := range warnings {
		if !slices.Contains(c.Warnings, warning) {
			c.Warnings = append(c.Warnings, warning)
		}
	}
}

// tryFirstWrites has the server try each plan's first CRD, so that permissions and admission stop a bundle before it has begun.
func (c *Changer) tryFirstWrites(ctx context.Context, plans []preflight.Plan) error {
	return each(plans, func(p preflight.Plan) error {
		first := slices.IndexFunc(p.Steps, func(s preflight.Step) bool { return s.CRD != nil || s.Action == preflight.Migrate })
		if first < 0 || p.Steps[first].CRD == nil {
			return nil
		}
		return c.crds.write(ctx, p.Steps[first].CRD, true)
	})
}

// TakeStage takes the earliest stage of the plans, for all CRDs together, and returns its number.
func (c *Changer) TakeStage(ctx context.Context, plans []preflight.Plan) (stage int, err error) {
	stage = preflight.LastStage
	for _, p := range plans {
		if len(p.Steps) > 0 {
			stage = min(stage, p.Steps[0].Stage)
		}
	}
	var due []preflight.Plan
	for _, p := range plans {
		p.Steps = slices.DeleteFunc(slices.Clone(p.Steps), func(s preflight.Step) bool { return s.Stage != stage })
		if len(p.Steps) > 0 {
			due = append(due, p)
		}
	}
	if err := c.saveOriginals(ctx, due); err != nil {
		return stage, Refusef("the originals could not be saved: %w", err)
	}
	if !c.Changed && c.saved.Load() { // A run that is killed prints no result.
		c.Note("Saving the originals in " + c.originals.Location())
	}
	c.Changed = true
	ctx, stop := c.crds.watch(ctx)
	defer stop()
	for len(due) > 0 && err == nil {
		due, err = c.takeNextSteps(ctx, due)
	}
	if err != nil && ctx.Err() != nil {
		return stage, context.Cause(ctx)
	}
	return stage, err
}

// takeNextSteps takes the first step of each plan whose turn it is, and returns what is left. All
// CRDs are written before any is migrated, so that they settle together.
func (c *Changer) takeNextSteps(ctx context.Context, plans []preflight.Plan) (rest []preflight.Plan, _ error) {
	order := []preflight.Action{preflight.RemoveValues, preflight.ApplyBridge, preflight.Apply, preflight.Migrate, preflight.MoveReferences}
	action := slices.MinFunc(plans, func(a, b preflight.Plan) int {
		return slices.Index(order, a.Steps[0].Action) - slices.Index(order, b.Steps[0].Action)
	}).Steps[0].Action
	var due []preflight.Plan
	for _, p := range plans {
		if p.Steps[0].Action == action {
			c.Note(p.Name + ": " + p.Steps[0].Changes)
			due, p.Steps = append(due, p), p.Steps[1:]
		}
		if len(p.Steps) > 0 {
			rest = append(rest, p)
		}
	}
	switch action {
	case preflight.RemoveValues:
		return rest, each(due, func(p preflight.Plan) error { return c.removeValues(ctx, p) })
	case preflight.Migrate:
		return rest, c.migrate(ctx, due)
	case preflight.MoveReferences:
		for _, p := range due { // One record can name several CRDs.
			if err := c.references.Move(ctx, p.Steps[0].Move, c.save); err != nil {
				return nil, migrate.RefusedError{Err: err}
			}
		}
		return rest, nil
	default:
		return rest, each(due, func(p preflight.Plan) error { return c.crds.write(ctx, p.Steps[0].CRD, false) })
	}
}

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

// MigrationError says that not every object could be migrated.
type MigrationError struct{ error }

func (e MigrationError) Unwrap() error { return e.error }

func (c *Changer) migrate(ctx context.Context, plans []preflight.Plan) error {
	o := c.Migrate
	if o.Template.Pruning = svmv1.PruningRefuse; c.AllowFieldLoss {
		o.Template.Pruning = svmv1.PruningAuto
	}
	for _, p := range plans {
		spec := o.Template
		if p.Steps[0].Relabel {
			spec.ManagedFields = svmv1.ManagedFieldsRelabel
		}
		resource := selection.Resource{Name: p.Name, GVR: crd.From(p.Live).Resource(""), Custom: true, Untrimmed: true}
		o.Migrations = append(o.Migrations, migrate.Plan([]selection.Resource{resource}, selection.Keys{}, spec)...)
	}
	result, err := migrate.Run(ctx, c.config, o)
	result.DiscardResumeFile()
	c.Migrations = append(c.Migrations, result.Migrations...)
	switch {
	case err != nil:
		return err
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case slices.ContainsFunc(result.Migrations, wouldPrune) && !c.AllowFieldLoss:
		return MigrationError{Refusef("some objects would lose fields, and were left as they are. Add --allow-field-loss, which saves the originals and goes on")}
	case result.Migrations.AnyFailed() || !result.Migrations.AllFinished():
		return MigrationError{Refusef("not every object was migrated")}
	}
	return nil
}

func wouldPrune(m migrate.Migration) bool {
	return slices.ContainsFunc(m.Failures, func(failure svmv1.ObjectReport) bool { return failure.Reason == writer.ReasonWouldPrune })
}

// Write applies one CRD outside any plan.
func (c *Changer) Write(ctx context.Context, next *preflight.CRD) error {
	return c.crds.write(ctx, next, false)
}

// HandOver leaves us owning no field of the CRDs that this run has written, or that an interrupted one has.
func (c *Changer) HandOver(ctx context.Context, plans []preflight.Plan) error {
	return each(plans, func(p preflight.Plan) error {
		if c.DryRun || !c.Changed && (p.Live == nil || !crd.From(p.Live).SpecOwnedBy(writer.FieldManager)) {
			return nil
		}
		return c.crds.handOver(ctx, p.Name)
	})
}

func each(plans []preflight.Plan, do func(preflight.Plan) error) error {
	var group errgroup.Group
	group.SetLimit(8)
	for _, p := range plans {
		group.Go(func() error { return do(p) })
	}
	return group.Wait()
}
