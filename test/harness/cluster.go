package harness

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/internal/migrate/svmclient"
)

// Options describes a cluster. The zero value is one API server without encryption.
type Options struct {
	// APIServers is how many kube-apiservers share the etcd.
	APIServers int
	// OneHostname gives them the same hostname, and so one identity Lease between them.
	OneHostname bool
	// OwnAddresses gives each an address and a certificate of its own, and publishes the addresses in
	// the kubernetes EndpointSlice, as in a real cluster. The test must be InNetworkNamespace.
	OwnAddresses bool
	// APIServerFlags are added to each kube-apiserver's own, and override them.
	APIServerFlags []string
	// Encryption is the text of each server's EncryptionConfiguration; see Encrypt.
	Encryption string
	// HotReload makes the servers reload that file by themselves, which takes up to a minute.
	HotReload bool
	// NoAudit turns the audit log off.
	NoAudit bool
	// EtcdQuotaBytes is etcd's backend quota, if not its default.
	EtcdQuotaBytes int64
	// EtcdTLS makes etcd serve TLS. Cluster.EtcdFlags has the flags that reach it.
	EtcdTLS bool
	// Kine, if set, stands in for etcd.
	Kine Kine
	// Realistic makes etcd sync to disk, and the servers collect garbage as often as they do in production.
	Realistic bool
}

// Clients reach an API server as a member of system:masters, with no client-side rate limit.
type Clients struct {
	Config     *rest.Config
	Kube       kubernetes.Interface
	Dynamic    dynamic.Interface
	Extensions apiextensions.Interface
	SVM        *svmclient.Client
}

// NewClients builds every kind of client from one config.
func NewClients(config *rest.Config) (Clients, error) {
	kube, kubeErr := kubernetes.NewForConfig(config)
	dyn, dynErr := dynamic.NewForConfig(config)
	extensions, extensionsErr := apiextensions.NewForConfig(config)
	svm, svmErr := svmclient.New(config)
	return Clients{Config: config, Kube: kube, Dynamic: dyn, Extensions: extensions, SVM: svm},
		errors.Join(kubeErr, dynErr, extensionsErr, svmErr)
}

// Cluster is one etcd and its API servers. The embedded clients reach the first server.
type Cluster struct {
	Clients

	// Dir holds the cluster's data, credentials and logs until Close.
	Dir string
	// Kubeconfig is the path of the admin's kubeconfig for the first server.
	Kubeconfig string
	// CA verifies the API servers, proxies and webhooks.
	CA      []byte
	Servers []*APIServer
	EtcdURL string
	Etcd    *clientv3.Client

	options     Options
	credentials credentials
	etcd        *Process
	etcdData    string

	mu      sync.Mutex
	closers []func()
}

// Start returns a cluster whose servers are all ready. ctx bounds the start, not the cluster's life.
func Start(ctx context.Context, options Options) (*Cluster, error) {
	dir, err := os.MkdirTemp("", "svm-cluster-")
	if err != nil {
		return nil, err
	}
	c := &Cluster{Dir: dir, options: options}
	c.onClose(func() { _ = os.RemoveAll(dir) })
	if err := c.start(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context) error {
	apiserver, err := KubernetesBinary(ctx, "kube-apiserver")
	if err != nil {
		return err
	}
	if err := c.createCredentials(); err != nil {
		return err
	}
	if err := retryTakenPort(func() error { return c.startEtcd(ctx) }); err != nil {
		return err
	}
	for i := range cmp.Or(c.options.APIServers, 1) {
		server, err := c.startAPIServer(ctx, apiserver, i)
		if err != nil {
			return err
		}
		c.Servers = append(c.Servers, server)
	}
	c.Clients = c.Servers[0].Clients
	c.Kubeconfig, err = c.WriteKubeconfig(c.Config)
	return err
}

// Close ends every process and listener of the cluster, and removes its files.
func (c *Cluster) Close() {
	c.mu.Lock()
	closers := c.closers
	c.closers = nil
	c.mu.Unlock()
	for _, closer := range slices.Backward(closers) {
		closer()
	}
}

func (c *Cluster) onClose(closer func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closers = append(c.closers, closer)
}

// RotateKeys gives every server a new EncryptionConfiguration and restarts it.
func (c *Cluster) RotateKeys(ctx context.Context, encryption string) error {
	var group errgroup.Group
	for _, server := range c.Servers {
		group.Go(func() error { return server.RotateKeys(ctx, encryption) })
	}
	return group.Wait()
}

// Kubectl runs kubectl as the admin and returns its standard output.
func (c *Cluster) Kubectl(ctx context.Context, args ...string) (string, error) {
	kubectl, err := KubernetesBinary(ctx, "kubectl")
	if err != nil {
		return "", err
	}
	own := []string{"--kubeconfig", c.Kubeconfig, "--cache-dir", c.path("kubectl-cache")}
	return output(ctx, "", kubectl, append(own, args...)...)
}

// Install applies the shipped CRD and RBAC, and waits until the CRD is served.
func (c *Cluster) Install(ctx context.Context) error {
	for _, folder := range []string{"crd", "rbac"} {
		path, err := RepoPath("deploy", folder)
		if err != nil {
			return err
		}
		if _, err := c.Kubectl(ctx, "apply", "-k", path); err != nil {
			return err
		}
	}
	return c.WaitServed(ctx, Migrations)
}

// WriteFile stores a new file in the cluster's folder and returns its path. The last * of the
// pattern becomes a random string.
func (c *Cluster) WriteFile(pattern string, content []byte) (string, error) {
	file, err := os.CreateTemp(c.Dir, pattern)
	if err != nil {
		return "", err
	}
	_, err = file.Write(content)
	return file.Name(), errors.Join(err, file.Close())
}

func (c *Cluster) path(name string) string { return filepath.Join(c.Dir, name) }
