// Package proof decides what can be said about a migration: whether the API servers
// agree on a target before it, whether that still holds after it, and what is stored.
package proof

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/apiservers"
	"github.com/svm-controller/svm-controller/internal/catalog"
	"github.com/svm-controller/svm-controller/internal/census"
)

// ErrNoObjects is what Touch returns when there is nothing to write.
var ErrNoObjects = errors.New("the resource has no objects")

// Expectation is what the user says the API servers write.
type Expectation struct {
	// KeyName is a key's or a KMS provider's name, or "identity" for no encryption.
	KeyName string
	// Provider is optional. It tells apart keys of the same name.
	Provider   string
	KMSKeyID   string
	ConfigHash string
}

func (e Expectation) key() apiservers.Key {
	key := apiservers.Key{Provider: e.Provider, Name: e.KeyName}
	if e.KMSKeyID != "" {
		key.Provider, key.IDHash = apiservers.KMS, apiservers.Hash(e.KMSKeyID)
	}
	if key.Provider == apiservers.Identity || key == (apiservers.Key{Name: apiservers.Identity}) {
		return apiservers.Plaintext()
	}
	return key
}

func (e Expectation) hasKey() bool { return e.key() != apiservers.Key{} }

// hash takes the output of sha256sum as well as the metric's label.
func (e Expectation) hash() string {
	if e.ConfigHash == "" {
		return ""
	}
	return "sha256:" + strings.TrimPrefix(strings.ToLower(e.ConfigHash), "sha256:")
}

// Subject is what is being migrated or verified.
type Subject struct {
	Resource catalog.Resource
	// StorageVersion is a CRD's storage version, and empty for built-in resources.
	StorageVersion string
	Namespaces     []string
	Expect         Expectation
	// Touch makes a no-op write to one existing object through the given client. It is nil in a dry run.
	Touch func(ctx context.Context, c *http.Client) (rewritten bool, err error)
}

// Prover gathers evidence about one cluster. It is safe for concurrent use.
type Prover struct {
	fleet *apiservers.Fleet
	etcd  *census.Etcd // nil without etcd
	clock clock.Clock
}

// New returns a prover that connects on first use.
func New(config *rest.Config, etcd census.EtcdConfig) (*Prover, error) {
	reader, err := census.OpenEtcd(etcd)
	if err != nil {
		return nil, err
	}
	return &Prover{fleet: apiservers.New(config), etcd: reader, clock: clock.RealClock{}}, nil
}

// Close ends all connections.
func (p *Prover) Close() error {
	p.fleet.Close()
	if p.etcd == nil {
		return nil
	}
	return p.etcd.Close()
}

// DatabaseBytes returns the present size of the largest etcd database.
func (p *Prover) DatabaseBytes(ctx context.Context) (int64, error) {
	survey, err := p.fleet.Survey(ctx, p.clock.Now())
	if err != nil {
		return 0, err
	}
	var size int64
	for _, server := range survey.Servers {
		size = max(size, server.DatabaseBytes)
	}
	if size == 0 {
		return 0, errors.New(strings.TrimSuffix("the API servers do not show the size of etcd: "+survey.Gap, ": "))
	}
	return size, nil
}

// Current reads etcd and reports which objects need no write; key is "namespace/name" or "name".
// The function is nil without etcd, or when the stored form cannot be told. Confirm reports an unusable etcd.
func (p *Prover) Current(ctx context.Context, s Subject, t Target) (func(key, resourceVersion string) bool, error) {
	// A key's name alone is not enough, since an old provider may have a key of the same name.
	if p.etcd == nil || t.writeKey.Provider == "" {
		return nil, nil
	}
	survey, err := p.fleet.Survey(ctx, time.Time{})
	if err != nil {
		return nil, err
	}
	current, err := p.etcd.Current(ctx, survey.Servers[0].Metadata, s.query(t.writeKey, t.versionHash))
	if err != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Cannot use etcd, so every object is written")
	}
	return current, ctx.Err()
}

func (s Subject) query(key apiservers.Key, versionHash string) census.Query {
	return census.Query{Resource: s.Resource, Namespaces: s.Namespaces, Key: key, VersionHash: versionHash}
}
