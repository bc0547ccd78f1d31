// Package keycheck is the operation that says whether an EncryptionConfiguration is safe to deploy. It writes nothing.
package keycheck

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/apiservers"
	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/catalog"
	"github.com/svm-controller/svm-controller/internal/encryption"
	"github.com/svm-controller/svm-controller/internal/evidence"
	"github.com/svm-controller/svm-controller/internal/inspect"
	"github.com/svm-controller/svm-controller/internal/storage"
	"github.com/svm-controller/svm-controller/internal/verify"
)

// Options say what to check, and against what: Snapshot, or else Etcd, or else the API.
type Options struct {
	// Current may be nil. Neither may have blanked secrets.
	Next, Current *encryption.Config
	Etcd          storage.EtcdConfig
	Snapshot      string
	UseKMS        bool
	// CurrentChecked means that Current is known to read what is stored, so that only the resources which lose a key are counted.
	CurrentChecked bool
	Clock          clock.Clock
}

// Run gathers the evidence, and judges it. With a snapshot or etcd, config may be nil.
func Run(ctx context.Context, config *rest.Config, o Options) (assurance.FileReport, error) {
	ctx, disconnect := context.WithCancel(ctx)
	defer disconnect()
	change := &assurance.FileChange{Next: o.Next, Current: o.Current}
	if o.UseKMS {
		change.Plugins = o.Next.ConnectKMS(ctx)
	}
	var warnings []string
	var err error
	if o.Snapshot == "" && config != nil {
		warnings, err = askServers(ctx, config, o, change)
	}
	if err == nil && (o.Snapshot != "" || len(o.Etcd.Servers) > 0) {
		var more []string
		more, err = readStored(ctx, o, change)
		warnings = append(warnings, more...)
	}
	if err != nil {
		return assurance.FileReport{}, err
	}
	report := change.Report()
	report.Warnings = append(report.Warnings, warnings...)
	return report, nil
}

// askServers can do without an answer if there is etcd: a file is also needed to bring a cluster back.
func askServers(ctx context.Context, config *rest.Config, o Options, change *assurance.FileChange) (warnings []string, _ error) {
	gatherer, err := evidence.New(config, o.Etcd, o.Clock)
	if err != nil {
		return nil, err
	}
	defer func() { _ = gatherer.Close() }()
	scrape, err := gatherer.Scrape(ctx, time.Time{})
	if err == nil && change.Current == nil && scrape.Gap == "" { // A server that was not reached may have another file.
		if change.Current, _ = LoadedFile(scrape.State); change.Current != nil { // Otherwise the verdict does without.
			warnings = []string{"The current file is taken to be " + scrape.EncryptionFile() + ", which the API servers name, and which has their hash."}
		}
	}
	switch fromEtcd := len(o.Etcd.Servers) > 0; {
	case err != nil && fromEtcd:
		return []string{"No API server was asked: " + err.Error()}, ctx.Err()
	case err != nil:
		return nil, err
	case fromEtcd:
		change.State = scrape.State
		return warnings, gatherer.CheckEtcd(ctx, scrape)
	}
	change.State = scrape.State
	return warnings, count(ctx, gatherer, scrape.Conns[0], o, change)
}

// count takes in what neither file covers too, since a value there may be encrypted all the same.
func count(ctx context.Context, gatherer *evidence.Gatherer, server *apiservers.Conn, o Options, change *assurance.FileChange) error {
	stores, unreadable, err := server.Catalog.Stores(ctx)
	if err != nil {
		return err
	}
	change.Unserved, change.Unreachable = unserved(change, stores), verify.UnservedCRDs(ctx, server.Metadata, stores)
	for _, file := range files(change) {
		_, unreachable := file.Select(stores, unreadable)
		change.Unreachable = append(change.Unreachable, unreachable...)
	}
	slices.Sort(change.Unreachable)
	change.Unreachable = slices.Compact(change.Unreachable)
	for _, store := range stores {
		resource := store.GVR.GroupResource()
		if len(store.MissingVerbs()) == 0 && (!o.CurrentChecked || len(change.Lost(resource)) > 0) {
			change.Counts = append(change.Counts, gatherer.CountByKey(ctx, store, func(key encryption.Key) bool { return change.Reads(resource, key) }))
		}
	}
	return ctx.Err()
}

func readStored(ctx context.Context, o Options, change *assurance.FileChange) (warnings []string, _ error) {
	summary, warnings, err := inspect.Read(ctx, o.Etcd, o.Snapshot, o.Next)
	var stores []catalog.Resource
	for _, resource := range summary.Resources {
		stores = append(stores, catalog.Resource{GVR: resource.WithVersion(""), Verbs: catalog.Resource{}.MissingVerbs()})
	}
	change.Stored, change.Unserved = &summary, unserved(change, stores)
	return warnings, err
}

func files(change *assurance.FileChange) []*encryption.Config {
	if running := change.Running(); running != nil {
		return []*encryption.Config{change.Next, running}
	}
	return []*encryption.Config{change.Next}
}

func unserved(change *assurance.FileChange, stores []catalog.Resource) (entries []assurance.UnservedEntry) {
	for _, file := range files(change) {
		for _, entry := range file.Unserved(stores) {
			found := assurance.UnservedEntry{Entry: entry}
			// A slip matters only if it leaves the resource that was meant without a rule.
			if nearest := catalog.NearestIn(stores, entry); nearest != "" && !change.Next.Covers(schema.ParseGroupResource(nearest)) {
				found.Nearest = nearest
			}
			if !slices.Contains(entries, found) {
				entries = append(entries, found)
			}
		}
	}
	return entries
}
