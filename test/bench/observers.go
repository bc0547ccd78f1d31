package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"time"

	"github.com/prometheus/procfs"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/svm-controller/svm-controller/test/harness"
)

const neighbourPeriod = 50 * time.Millisecond

// newNeighbour returns another client: a ServiceAccount that updates a ConfigMap at a steady rate.
func newNeighbour(ctx context.Context, c *harness.Cluster) (observer, error) {
	config, err := c.ServiceAccountConfig(ctx, namespace, "neighbour")
	if err != nil {
		return nil, err
	}
	config.NextProtos = []string{"http/1.1"} // This keeps it off the connection that the bare loop fills.
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	configMap := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "neighbour"}}
	write := func(ctx context.Context) error {
		configMap.Data = map[string]string{"time": time.Now().String()}
		_, err := client.CoreV1().ConfigMaps(namespace).Update(ctx, configMap, metav1.UpdateOptions{})
		return err
	}
	if _, err := c.Kube.CoreV1().ConfigMaps(namespace).Create(ctx, configMap, metav1.CreateOptions{}); err != nil {
		return nil, err
	}
	_, err = c.Kubectl(ctx, "create", "clusterrolebinding", "neighbour", "--clusterrole=cluster-admin", "--serviceaccount="+namespace+":neighbour")
	return func(ctx context.Context) (func(*sample) error, error) { return timeWrites(ctx, write) }, err
}

func timeWrites(ctx context.Context, write func(context.Context) error) (func(*sample) error, error) {
	// The first write pays for the handshake.
	if err := harness.Poll(ctx, harness.Timeout, write); err != nil {
		return nil, err
	}
	var latencies []float64
	var writer errgroup.Group
	stopped := make(chan struct{})
	writer.Go(func() error {
		for ticks := time.Tick(neighbourPeriod); ; {
			begin := time.Now()
			if err := write(ctx); err != nil {
				return fmt.Errorf("the neighbour's write: %w", err)
			}
			latencies = append(latencies, time.Since(begin).Seconds()*1000)
			select {
			case <-ticks:
			case <-stopped:
				return nil
			}
		}
	})
	return func(s *sample) error {
		close(stopped)
		if err := writer.Wait(); err != nil {
			return err
		}
		s.neighbourP99Ms = p99(latencies)
		return nil
	}, nil
}

// firstWrite times the first change to a Secret in etcd.
func firstWrite(c *harness.Cluster) observer {
	return func(ctx context.Context) (func(*sample) error, error) {
		ctx, cancel := context.WithCancel(ctx)
		changes := c.Etcd.Watch(ctx, harness.SecretsPrefix, clientv3.WithPrefix())
		begin := time.Now()
		var took time.Duration
		var watcher errgroup.Group
		watcher.Go(func() error {
			defer cancel()
			change := <-changes
			if took = time.Since(begin); len(change.Events) == 0 {
				return errors.Join(errors.New("saw no write in etcd"), change.Err())
			}
			return nil
		})
		return func(s *sample) error {
			time.AfterFunc(time.Second, cancel)
			err := watcher.Wait()
			s.firstWriteSeconds = took.Seconds()
			return err
		}, nil
	}
}

// peakMiB reads the high-water mark of a process's resident memory. The one that wait reports
// would include this process's, from before the exec.
func peakMiB(pid int) (float64, error) { return statusMiB(pid, "VmHWM") }

func statusMiB(pid int, field string) (float64, error) {
	kib, err := strconv.ParseFloat(procField(fmt.Sprintf("/proc/%d/status", pid), field), 64)
	if err != nil {
		return 0, fmt.Errorf("reading a process's memory, which needs Linux's /proc: %w", err)
	}
	return kib / 1024, nil
}

// cpuSeconds is the processor time that a process has used, or 0 where /proc does not say.
func cpuSeconds(pid int) float64 {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0
	}
	stat, _ := process.Stat()
	return stat.CPUTime()
}

func hardware() string {
	kib, _ := strconv.ParseFloat(procField("/proc/meminfo", "MemTotal"), 64)
	return fmt.Sprintf(" (%s), %.0f GiB", cmp.Or(procField("/proc/cpuinfo", "model name"), "unknown model"), kib/(1<<20))
}

// procField returns the value of a "name: value" line without its unit, or "" if there is none.
func procField(path, name string) string {
	text, _ := os.ReadFile(path)
	if match := regexp.MustCompile(`(?m)^` + name + `\s*:\s*(.*?)( kB)?$`).FindSubmatch(text); match != nil {
		return string(match[1])
	}
	return ""
}
