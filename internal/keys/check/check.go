// Package check is the operation that says whether an EncryptionConfiguration is safe to deploy. It writes nothing.
package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/assurance/evidence"
	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/keys/verify"
	"github.com/svm-controller/svm-controller/internal/migrate/selection"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// Options say what to check, and against what: Snapshot, or else Etcd, or else the API.
type Options struct {
	// Current may be nil. Neither may have blanked secrets, and neither is changed.
	Next, Current *keyconfig.Config
	Etcd          etcd.Reader
	Snapshot      verify.Snapshot
	UseKMS        bool
	// CurrentChecked means that the caller has checked Current and deployed it. It then counts as the
	// servers' unless a hash says otherwise, and only the resources which lose a key are counted.
	CurrentChecked bool
	// NextIsArchive means that a rotation has left Next behind, to read old backups with.
	NextIsArchive bool
	// Clock is apart from the clients, since there may be none.
	Clock clock.Clock
}

// checker gathers the evidence of one run.
type checker struct {
	options  Options
	change   assurance.FileChange
	warnings []string
}

// Run gathers the evidence, and judges it. With a snapshot or etcd, clients may be nil.
func Run(ctx context.Context, clients *cluster.Clients, o Options) (assurance.FileReport, error) {
	ctx, disconnect := context.WithCancel(ctx)
	defer disconnect()
	c := &checker{
		options: o,
		change:  assurance.FileChange{Next: o.Next, Current: o.Current, CurrentTrusted: o.CurrentChecked},
	}
	c.change.SnapshotOnly = o.Snapshot.Path != "" && o.Current == nil
	c.change.Restore = c.change.SnapshotOnly && o.NextIsArchive
	if o.UseKMS {
		c.change.Next, c.change.Plugins = o.Next.WithKMS(ctx)
	}
	var err error
	switch {
	case o.Snapshot.Path != "":
		err = c.checkFields(ctx, nil)
	case clients == nil:
		err = c.doWithoutServers(ctx, errors.New("there is no kubeconfig"))
	default:
		err = c.askServers(ctx, clients)
	}
	if err == nil && (o.Snapshot.Path != "" || c.hasEtcd()) {
		err = c.readStored(ctx)
	}
	if err != nil {
		return assurance.FileReport{}, err
	}
	report := c.change.Report()
	report.Warnings = append(report.Warnings, c.warnings...)
	return report, nil
}

func (c *checker) warn(warnings ...string) { c.warnings = append(c.warnings, warnings...) }

func (c *checker) hasEtcd() bool { return c.options.Etcd != nil }

func (c *checker) askServers(ctx context.Context, clients *cluster.Clients) error {
	gatherer := evidence.New(clients, c.options.Etcd)
	scrape, err := gatherer.Scrape(ctx, time.Time{})
	if err != nil {
		return c.doWithoutServers(ctx, err)
	}
	c.change.State = scrape.State
	if err := c.checkFields(ctx, clients); err != nil {
		return err
	}
	c.findCurrent()
	stores, unreadable, err := scrape.Conns[0].Catalog.Stores(ctx)
	if err != nil {
		return err
	}
	c.change.Undiscovered = verify.Undiscovered(unreadable, c.files()...)
	if c.hasEtcd() {
		return c.locate(ctx, gatherer, scrape, stores)
	}
	crds := verify.ListCRDs(ctx, scrape)
	c.noteUnreachable(crds, stores, unreadable)
	return c.count(ctx, gatherer, stores, crds)
}

// doWithoutServers goes on if there is etcd, since a file is also needed to bring a cluster back.
// A server that runs and was not asked may write a key that the file lacks, so that leaves a gap.
func (c *checker) doWithoutServers(ctx context.Context, cause error) error {
	if !c.hasEtcd() || ctx.Err() != nil {
		return cause
	}
	running, err := anyServerRuns(ctx, c.options.Etcd, c.options.Clock)
	switch {
	case err != nil:
		return err
	case running:
		c.change.State.Gap = "one is running, as its Lease in etcd shows, and none answered: " + apierror.Message(cause)
		return nil
	}
	c.warn("No API server was asked, and the Leases in etcd show that none is running: " + apierror.Message(cause))
	return c.checkFields(ctx, nil)
}

// checkFields lets unknown fields pass only where every API server is seen to ignore them. clients is nil if none was asked.
func (c *checker) checkFields(ctx context.Context, clients *cluster.Clients) error {
	unknown := c.change.Next.UnknownFields()
	if unknown == nil {
		return nil
	}
	isStrict := func(s apiservers.Server) bool { return s.Release != "" && !keyconfig.IgnoresUnknownFields(s.Release) }
	if clients == nil || slices.ContainsFunc(c.change.State.Servers, isStrict) {
		return verdict.InputError{Err: unknown}
	}
	c.warn(fmt.Sprintf("These API servers ignore a mistake in the file. Correct it before you upgrade them: %v.", unknown))
	return selection.CheckFields(ctx, clients, c.change.Next)
}

// findCurrent looks on this machine for the servers' file, if none was given.
func (c *checker) findCurrent() {
	state := c.change.State
	if c.change.Current != nil || state.Gap != "" { // A server that was not reached may have another file.
		return
	}
	loaded, err := LoadedFile(state)
	if err != nil {
		return // The file is then judged without a current one.
	}
	c.change.Current = loaded
	c.warn("The current file is taken to be " + state.EncryptionFile() + ", which the API servers name, and which has their hash.")
}

// locate finds each encrypted resource in etcd, so that one in another etcd cannot pass for an empty one.
func (c *checker) locate(ctx context.Context, gatherer *evidence.Gatherer, scrape *apiservers.Scrape, stores []catalog.Resource) error {
	if err := gatherer.CheckEtcd(ctx, scrape, c.change.Next); err != nil {
		return err
	}
	c.change.Located = true
	encrypted := scrape.Encryption().Resources
	// With no file and no counter to say what the servers encrypt, it can be anything.
	anything := c.change.Running() == nil && (scrape.NoMetrics || scrape.Encryption().SharedCounters)
	for _, store := range stores {
		resource := catalog.Store(store.GVR.GroupResource())
		covered := slices.ContainsFunc(c.files(), func(file *keyconfig.Config) bool { return file.Covers(resource) })
		suspected := anything && store.StorageVersionHash != ""
		mayBeEncrypted := covered || suspected || slices.Contains(encrypted, store.String())
		if len(store.MissingVerbs()) > 0 || !mayBeEncrypted {
			continue
		}
		if err := gatherer.Locate(ctx, scrape, store, c.change.Next); err != nil {
			c.change.Unlocated = append(c.change.Unlocated, assurance.Unlocated{
				Resource:   resource,
				Cause:      apierror.Message(err),
				Unreadable: apierror.Classify(err) == apierror.Unreadable,
			})
		}
	}
	return ctx.Err()
}

func (c *checker) noteUnreachable(crds verify.CRDs, stores []catalog.Resource, unreadable map[schema.GroupVersion]error) {
	all := crds.Unserved(stores)
	for _, file := range c.files() {
		_, unreachable := file.Select(stores, unreadable)
		all = append(all, unreachable...)
	}
	slices.Sort(all)
	c.change.Unreachable = slices.Compact(all)
	c.change.Unserved = verify.UnservedEntries(stores, c.change.Next, c.files()...)
}

// count takes in what neither file covers too, since a value there may be encrypted all the same.
func (c *checker) count(ctx context.Context, gatherer *evidence.Gatherer, stores []catalog.Resource, crds verify.CRDs) error {
	for _, store := range stores {
		resource := store.GVR.GroupResource()
		losesNothing := c.options.CurrentChecked && len(c.change.Lost(resource)) == 0
		if len(store.MissingVerbs()) > 0 || losesNothing {
			continue
		}
		subject := assurance.Subject{Resource: store, Aggregated: crds.Aggregated(store)}
		c.change.Counts = append(c.change.Counts, gatherer.CountByKey(ctx, subject, c.change))
	}
	return ctx.Err()
}

func (c *checker) readStored(ctx context.Context) error {
	summary, warnings, err := verify.ReadStored(ctx, c.options.Etcd, c.options.Snapshot, c.change.Next)
	if err != nil {
		return err
	}
	// Without discovery, whatever etcd knows of counts as served, with every verb.
	allVerbs := catalog.Resource{}.MissingVerbs()
	var stores []catalog.Resource
	for _, resource := range summary.Resources {
		stores = append(stores, catalog.Resource{GVR: resource.WithVersion(""), Verbs: allVerbs})
	}
	c.warn(warnings...)
	c.change.Stored = &summary
	c.change.Unserved = verify.UnservedEntries(stores, c.change.Next, c.files()...)
	if !c.change.MustTryCurrent() {
		return nil
	}
	current := c.change.Current
	if c.options.UseKMS {
		current, _ = current.WithKMS(ctx) // A plugin that fails leaves its values not tried.
	}
	byCurrent, _, err := verify.ReadStored(ctx, c.options.Etcd, c.options.Snapshot, current)
	c.change.StoredByCurrent = &byCurrent
	return err
}

// files returns the next file, and the running one if that is known.
func (c *checker) files() []*keyconfig.Config {
	if running := c.change.Running(); running != nil {
		return []*keyconfig.Config{c.change.Next, running}
	}
	return []*keyconfig.Config{c.change.Next}
}
