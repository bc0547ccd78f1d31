package apply

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/assurance/evidence"
	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/engine/backup"
	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// kindNoLastingFolder is about a copy that would be deleted with the Pod that made it.
const kindNoLastingFolder verdict.Kind = "NoLastingFolder"

// folder judges whether a resource's objects may be saved where this run saves. One that the user has chosen takes
// anything. The default takes nothing that etcd encrypts, and nothing at all in a Pod.
type folder struct {
	chosen, inPod bool
	catalog       *catalog.Catalog
	// gatherer is made at its first use, so that it takes no scrape from before the objects were read.
	gatherer func() *evidence.Gatherer

	mu     sync.Mutex
	judged map[schema.GroupResource]verdict.Finding
}

func newFolder(clients *cluster.Clients, options Options) *folder {
	return &folder{
		chosen:   options.Migrate.BackupDir != "",
		inPod:    migrate.RunsInPod(clients.Config),
		catalog:  clients.Catalog,
		gatherer: sync.OnceValue(func() *evidence.Gatherer { return evidence.New(clients, nil) }),
		judged:   map[schema.GroupResource]verdict.Finding{},
	}
}

// judge is Fine if the folder takes a resource's objects. unlistable says that their lists fail.
func (f *folder) judge(ctx context.Context, resource schema.GroupResource, unlistable bool) verdict.Finding {
	switch {
	case f.chosen:
		return verdict.Finding{Verdict: verdict.Fine}
	case f.inPod:
		return verdict.Finding{
			Verdict: verdict.Unsafe,
			Kind:    kindNoLastingFolder,
			Message: "the only copies of what is lost would go with this Pod",
			Remedy:  verdict.Remedy{Action: "Give a --backup-dir on a persistent volume"},
		}
	case resource == crdmodel.CRDResource().GroupResource(): // A schema is no secret.
		return verdict.Finding{Verdict: verdict.Fine}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if finding, known := f.judged[resource]; known {
		return finding
	}
	protection, err := apierror.Retried(ctx, func() (backup.Protection, error) { return f.protection(ctx, resource, unlistable) })
	finding := backup.Compare(resource.String(), protection, "files in the default folder", backup.Plain)
	if err != nil {
		finding.Verdict = verdict.Unknown
		finding.Message = fmt.Sprintf("it could not be seen whether etcd encrypts %s: %s", resource, apierror.Message(err))
	}
	finding.Remedy = verdict.Remedy{Action: "Give a --backup-dir on an encrypted disk"}
	f.judged[resource] = finding
	return finding
}

func (f *folder) protection(ctx context.Context, resource schema.GroupResource, unlistable bool) (backup.Protection, error) {
	if unlistable {
		// The diagnosis has made the servers read the objects. That failed only at conversion, so their counters show any decryption.
		scrape, err := f.gatherer().Scrape(ctx, time.Time{})
		subject := assurance.Subject{Resource: catalog.Resource{GVR: resource.WithVersion("")}}
		if err == nil && assurance.NoServerHasARule(scrape.State, subject) {
			return backup.Plain, nil
		}
		return backup.LocalKey, err
	}
	found, err := f.catalog.Lookup(ctx, resource.WithVersion(""))
	if err != nil {
		return backup.KMS, err
	}
	return f.gatherer().MostProtection(ctx, assurance.Subject{Resource: found})
}
