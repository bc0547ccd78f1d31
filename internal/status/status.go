// Package status finds what needs migrating, what is running, and what the API servers say.
package status

import (
	"context"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	crdcheck "github.com/svm-controller/svm-controller/internal/crds/check"
	"github.com/svm-controller/svm-controller/internal/migrate/svmclient"
	"github.com/svm-controller/svm-controller/internal/safetext"
	"github.com/svm-controller/svm-controller/internal/verdict"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// Result is the state of one cluster.
type Result struct {
	CRDs       []crdcheck.Diagnosis
	CRDsUnread bool
	Migrations []svmv1.StorageVersionMigration // unfinished, or failed with no success since
	Servers    Servers
	Unlistable []Unlistable // besides the CRDs' resources
	Untried    bool         // Not every other resource could be tried.
	Warnings   []string     // what could not be read
}

// Servers is what the API servers say of their encryption.
type Servers struct {
	Live      int
	Reached   []Server
	NotReady  []NotReady
	Encrypted []string // the resources that they have been seen to encrypt
	Disagree  bool     // on the EncryptionConfiguration or a KMS key ID
	Gap       string   // Why some may not have been reached.
	// WithoutFlag has a finding for each server that shows no EncryptionConfiguration.
	WithoutFlag []verdict.Finding
}

// Server is one API server. It has written KeysWritten since it started.
type Server struct {
	Name, ConfigHash            string
	Encrypts                    bool
	KeysWritten, KMSKeyIDHashes []string
	FailedReloads               int
	StartedAt                   time.Time
	apiservers.Settings
}

// MissingFlag returns the servers' WithoutFlag if that does harm: another server encrypts, or encrypted objects are stored.
func (r Result) MissingFlag() []verdict.Finding {
	peerEncrypts := slices.ContainsFunc(r.Servers.Reached, func(s Server) bool { return s.Encrypts })
	storesEncrypted := slices.ContainsFunc(r.Unlistable, func(u Unlistable) bool { return u.Encrypted })
	if peerEncrypts || storesEncrypted {
		return r.Servers.WithoutFlag
	}
	return nil
}

// Run reads a cluster's state, and writes nothing.
func Run(ctx context.Context, clients *cluster.Clients) (result Result, err error) {
	cluster, err := crdcheck.New(clients)
	if err != nil {
		return result, err
	}
	// CRDs that are under a lost key must not hide what else is wrong.
	var unseen []string
	if result.CRDs, unseen, err = cluster.Diagnose(ctx, nil, nil); apierrors.IsInternalError(err) || apierrors.IsTooManyRequests(err) {
		result.CRDsUnread = true
	} else if err != nil {
		return result, err
	}
	if result.Unlistable, err = unlistable(ctx, clients, result.CRDs); err != nil {
		result.Untried = true
		result.Warnings = append(result.Warnings, "the built-in resources could not be tried: "+err.Error())
	}
	if len(unseen) > 0 {
		result.Warnings = append(result.Warnings, "ownerReferences and Helm's records were not seen in "+safetext.List(unseen, len(unseen), 5))
	}
	client, err := svmclient.New(clients.Config)
	if err != nil {
		return result, err
	}
	if list, err := client.List(ctx, metav1.ListOptions{}); err == nil {
		result.Migrations = openMigrations(list.Items)
	} else if !apierrors.IsNotFound(err) {
		result.Warnings = append(result.Warnings, "submitted migrations could not be read: "+err.Error())
	}
	result.Servers = ReadServers(ctx, clients)
	return result, ctx.Err()
}

// openMigrations leaves out successes, and failures that a later success has made good.
func openMigrations(objects []svmv1.StorageVersionMigration) []svmv1.StorageVersionMigration {
	return slices.DeleteFunc(slices.Clone(objects), func(object svmv1.StorageVersionMigration) bool {
		madeGood := slices.ContainsFunc(objects, func(other svmv1.StorageVersionMigration) bool {
			whole := len(other.Spec.Namespaces) == 0 || slices.Equal(other.Spec.Namespaces, object.Spec.Namespaces)
			return other.Status.Phase == svmv1.PhaseSucceeded && whole && (!other.Spec.DryRun || object.Spec.DryRun) &&
				other.Spec.Resource.GroupResource() == object.Spec.Resource.GroupResource() &&
				(other.Spec.RetryOf == object.Name || object.CreationTimestamp.Before(&other.CreationTimestamp))
		})
		return object.Status.Phase == svmv1.PhaseSucceeded || object.Status.Phase == svmv1.PhaseFailed && madeGood
	})
}

// ReadServers asks every API server. What goes wrong is told in Gap.
func ReadServers(ctx context.Context, clients *cluster.Clients) Servers {
	connections := apiservers.NewPool(clients.Config, clock.RealClock{})
	defer connections.Close()
	state, err := connections.Scrape(ctx, time.Now())
	if err != nil {
		return Servers{Gap: err.Error()}
	}
	servers := Servers{Live: len(state.Leases), Encrypted: state.Encryption().Resources, Gap: state.Gap, NotReady: notReady(ctx, state)}
	if state.NoMetrics {
		return servers
	}
	servers.WithoutFlag = assurance.MissingEncryptionFlag(state.State)
	servers.Disagree = !state.Encryption().Agreed
	for _, server := range state.Servers {
		reached := Server{
			Name: server.Name(), Encrypts: server.Configured() || server.EncryptionFile != "", ConfigHash: server.ConfigHash,
			KMSKeyIDHashes: slices.Sorted(maps.Values(server.KeyIDs())), FailedReloads: server.FailedReloads, StartedAt: server.StartedAt(), Settings: server.Settings,
		}
		for _, key := range server.KeysWritten() {
			reached.KeysWritten = append(reached.KeysWritten, key.String())
		}
		servers.Reached = append(servers.Reached, reached)
	}
	return servers
}
