// Package status finds what needs migrating, what is running, and what the API servers say.
package status

import (
	"context"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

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
func Run(ctx context.Context, clients *cluster.Clients) (Result, error) {
	diagnoses, unseen, err := crdcheck.NewCluster(clients).Diagnose(ctx, nil, nil)
	result := Result{CRDs: diagnoses}
	// CRDs that are under a lost key must not hide what else is wrong.
	result.CRDsUnread = apierrors.IsInternalError(err) || apierrors.IsTooManyRequests(err)
	if err != nil && !result.CRDsUnread {
		return result, err
	}

	result.Unlistable, err = unlistable(ctx, clients, result.CRDs)
	if err != nil {
		result.Untried = true
		result.Warnings = append(result.Warnings, "the built-in resources could not be tried: "+err.Error())
	}
	if len(unseen) > 0 {
		result.Warnings = append(result.Warnings, "ownerReferences and Helm's records were not seen in "+safetext.List(unseen, len(unseen), 5))
	}

	submitted, err := svmclient.List(ctx, clients)
	if err == nil {
		result.Migrations = openMigrations(submitted)
	} else if !apierrors.IsNotFound(err) {
		result.Warnings = append(result.Warnings, "submitted migrations could not be read: "+err.Error())
	}
	result.Servers = ReadServers(ctx, clients)
	return result, ctx.Err()
}

// openMigrations leaves out successes, and failures that a later success has made good.
func openMigrations(objects []svmv1.StorageVersionMigration) []svmv1.StorageVersionMigration {
	return slices.DeleteFunc(slices.Clone(objects), func(object svmv1.StorageVersionMigration) bool {
		if object.Status.Phase == svmv1.PhaseFailed {
			return slices.ContainsFunc(objects, func(other svmv1.StorageVersionMigration) bool { return makesGood(&other, &object) })
		}
		return object.Status.Phase == svmv1.PhaseSucceeded
	})
}

// makesGood reports whether a migration has since done all that a failed one was to do.
func makesGood(other, failed *svmv1.StorageVersionMigration) bool {
	if other.Status.Phase != svmv1.PhaseSucceeded || other.Spec.Resource.GroupResource() != failed.Spec.Resource.GroupResource() {
		return false
	}
	later := other.Spec.RetryOf == failed.Name || failed.CreationTimestamp.Before(&other.CreationTimestamp)
	coversNamespaces := len(other.Spec.Namespaces) == 0 || slices.Equal(other.Spec.Namespaces, failed.Spec.Namespaces)
	coversWrites := !other.Spec.DryRun || failed.Spec.DryRun
	return later && coversNamespaces && coversWrites
}

// ReadServers asks every API server. What goes wrong is told in Gap.
func ReadServers(ctx context.Context, clients *cluster.Clients) Servers {
	state, err := clients.Servers.Scrape(ctx, clients.Clock.Now())
	if err != nil {
		return Servers{Gap: err.Error()}
	}
	servers := Servers{
		Live:      len(state.Leases),
		Encrypted: state.Encryption().Resources,
		Gap:       state.Gap,
		NotReady:  notReady(ctx, state),
	}
	if state.NoMetrics {
		return servers
	}
	servers.WithoutFlag = assurance.MissingEncryptionFlag(state.State)
	servers.Disagree = !state.Encryption().Agreed
	for _, server := range state.Servers {
		reached := Server{
			Name:           server.Name(),
			Encrypts:       server.Configured() || server.EncryptionFile != "",
			ConfigHash:     server.ConfigHash,
			KMSKeyIDHashes: slices.Sorted(maps.Values(server.KeyIDs())),
			FailedReloads:  server.FailedReloads,
			StartedAt:      server.StartedAt(),
			Settings:       server.Settings,
		}
		for _, key := range server.KeysWritten() {
			reached.KeysWritten = append(reached.KeysWritten, key.String())
		}
		servers.Reached = append(servers.Reached, reached)
	}
	return servers
}
