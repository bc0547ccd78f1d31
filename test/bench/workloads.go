package main

import (
	"context"
	"errors"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/test/harness"
)

const (
	namespace    = "bench"
	seedInFlight = 64
)

// workload is a set of objects that can be made stale again and again.
type workload struct {
	cluster *harness.Cluster
	// config is the controller's ServiceAccount, by the route that the case is about.
	config    *rest.Config
	kind      string
	resources []schema.GroupVersionResource
	makeStale func(context.Context) error
	// check returns an error unless every object is there and none is stale.
	check func(context.Context) error
	// keyName, if set, is named in each request, which then counts what is stored.
	keyName string
	// coldStart times the first migration of the controller's process.
	coldStart bool
	// observers watch each timed run.
	observers []observer
}

// observer starts to watch a run. The function that it returns stops it and records what it saw.
type observer func(context.Context) (func(*sample) error, error)

func (w *workload) measure(ctx context.Context, migrate func(context.Context) error) (sample, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var stops []func(*sample) error
	for _, start := range w.observers {
		stop, err := start(ctx)
		if err != nil {
			return sample{}, err
		}
		stops = append(stops, stop)
	}
	server := w.cluster.Servers[0].Process.PID()
	before, begin := cpuSeconds(server), time.Now()
	if err := migrate(ctx); err != nil {
		return sample{}, err
	}
	s := sample{seconds: time.Since(begin).Seconds(), serverCPU: cpuSeconds(server) - before}
	for _, stop := range stops {
		if err := stop(&s); err != nil {
			return sample{}, err
		}
	}
	return s, nil
}

// newWorkload starts a cluster that syncs to disk and keeps no audit log, as many real ones do.
func (b *bench) newWorkload(ctx context.Context, options harness.Options) (*workload, error) {
	options.Realistic, options.NoAudit, options.EtcdQuotaBytes = true, true, 8<<30
	c, err := harness.Start(ctx, options)
	if err != nil {
		return nil, err
	}
	b.clusters = append(b.clusters, c)
	if b.version, err = c.Kube.Discovery().ServerVersion(); err != nil {
		return nil, err
	}
	if err := errors.Join(c.Install(ctx), c.EnsureNamespace(ctx, namespace)); err != nil {
		return nil, err
	}
	config, err := c.ControllerConfig(ctx)
	return &workload{cluster: c, config: config, kind: "Secret", resources: []schema.GroupVersionResource{harness.Secrets}}, err
}

func smallSecret(i int) *corev1.Secret { return harness.NewSecret(harness.SecretName(i), 1<<10) }

// secrets makes n Secrets stale by swapping two keys.
func (b *bench) secrets(ctx context.Context, n int, build func(int) *corev1.Secret) (*workload, error) {
	write, other := "k1", "k2"
	w, err := b.newWorkload(ctx, harness.Options{Encryption: harness.EncryptSecrets(write, other)})
	if err != nil {
		return nil, err
	}
	w.makeStale = func(ctx context.Context) error {
		write, other = other, write
		// An API server that keeps restarting never compacts, so each round would meet a larger etcd than the last.
		if err := w.cluster.Compact(ctx); err != nil {
			return err
		}
		if err := w.cluster.RotateKeys(ctx, harness.EncryptSecrets(write, other)); err != nil {
			return err
		}
		return w.waitForCache(ctx)
	}
	w.check = func(ctx context.Context) error {
		return w.cluster.ExpectStored(ctx, harness.SecretsPrefix, map[string]int{write: n})
	}
	return w, harness.Parallel(ctx, n, seedInFlight, func(ctx context.Context, i int) error {
		_, err := w.cluster.Kube.CoreV1().Secrets(namespace).Create(ctx, build(i), metav1.CreateOptions{})
		return err
	})
}

// waitForCache keeps the API server's own catching up with etcd out of the timings.
func (w *workload) waitForCache(ctx context.Context) error {
	return harness.Parallel(ctx, len(w.resources), seedInFlight, func(ctx context.Context, i int) error {
		return harness.Poll(ctx, 10*time.Minute, func(ctx context.Context) error {
			// The first list fails until the cache is filled, and the second waits until it is as fresh as etcd.
			const nothing = "matches=nothing"
			client := w.cluster.Dynamic.Resource(w.resources[i])
			if _, err := client.List(ctx, metav1.ListOptions{ResourceVersion: "1", LabelSelector: nothing}); err != nil {
				return err
			}
			_, err := client.List(ctx, metav1.ListOptions{LabelSelector: nothing})
			return err
		})
	})
}

// saveBytes returns a function that puts back what etcd holds under a prefix now.
func saveBytes(ctx context.Context, c *harness.Cluster, prefix string) (restore func(context.Context) error, err error) {
	old, err := c.Etcd.Get(ctx, prefix, clientv3.WithPrefix())
	return func(ctx context.Context) error {
		return harness.Parallel(ctx, len(old.Kvs), seedInFlight, func(ctx context.Context, i int) error {
			_, err := c.Etcd.Put(ctx, string(old.Kvs[i].Key), string(old.Kvs[i].Value))
			return err
		})
	}, err
}

// fewStaleSecrets makes every hundredth of n Secrets stale, by putting its old bytes back into etcd.
func (b *bench) fewStaleSecrets(ctx context.Context, n int) (*workload, error) {
	const every = 100
	w, err := b.secrets(ctx, (n+every-1)/every, func(i int) *corev1.Secret { return smallSecret(i * every) })
	if err != nil {
		return nil, err
	}
	c := w.cluster
	restore, err := saveBytes(ctx, c, harness.SecretsPrefix)
	if err != nil {
		return nil, err
	}
	if err := w.makeStale(ctx); err != nil {
		return nil, err
	}
	w.makeStale = restore
	w.check = func(ctx context.Context) error {
		return c.ExpectStored(ctx, harness.SecretsPrefix, map[string]int{"k2": n})
	}
	return w, harness.Parallel(ctx, n, seedInFlight, func(ctx context.Context, i int) (err error) {
		if i%every != 0 {
			_, err = c.Kube.CoreV1().Secrets(namespace).Create(ctx, smallSecret(i), metav1.CreateOptions{})
		}
		return err
	})
}
