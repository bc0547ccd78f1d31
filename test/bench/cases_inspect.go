package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/svm-controller/svm-controller/test/harness"
)

// snapshot is a backup of a cluster whose Secrets are copies of one, which aescbc does not bind to a path.
type snapshot struct {
	cluster      *harness.Cluster
	value        string
	secrets      int
	path, config string
}

func (b *bench) inspectSnapshot(ctx context.Context) (result, error) {
	w, err := b.secrets(ctx, 1, smallSecret)
	if err != nil {
		return result{}, err
	}
	s, err := newSnapshot(ctx, w.cluster)
	if err != nil {
		return result{}, err
	}
	n, size := b.scaled(100_000), int64(b.scaled(2<<30))
	if err := s.growTo(ctx, n); err != nil {
		return result{}, err
	}
	readOnly := &workload{}
	ours := &contender{name: "inspect", rounds: b.rounds, workload: readOnly, method: s.inspect}
	hash := &contender{name: "sha256sum", rounds: b.rounds, workload: readOnly, method: s.hash}
	if err := b.compare(ctx, ours, hash); err != nil {
		return result{}, err
	}
	info, err := os.Stat(s.path)
	if err == nil {
		err = s.growTo(ctx, int(int64(n)*size/info.Size()*21/20)) // The margin makes up for what is not a Secret.
	}
	if err == nil {
		info, err = os.Stat(s.path)
	}
	if err != nil {
		return result{}, err
	}
	large := &contender{name: "inspect, " + count(s.secrets) + " Secrets", rounds: 1, workload: readOnly, method: s.inspect}
	if err := b.compare(ctx, large); err != nil {
		return result{}, err
	}
	return result{Title: "A snapshot of " + count(n) + " Secrets of 1 KiB", Rows: []row{
		atMost("time to decrypt, against sha256sum", ours.seconds()/hash.seconds(), 2, times),
		atMost(fmt.Sprintf("peak memory for one of %.1f GiB", float64(info.Size())/(1<<30)), large.peakMiB(), 256, mebibytes),
	}}, nil
}

func newSnapshot(ctx context.Context, c *harness.Cluster) (*snapshot, error) {
	c.Servers[0].Stop()
	stored, err := c.Etcd.Get(ctx, harness.SecretsPrefix, clientv3.WithPrefix())
	if err != nil {
		return nil, err
	}
	return &snapshot{cluster: c, value: string(stored.Kvs[0].Value), secrets: 1, config: c.Servers[0].EncryptionFile}, nil
}

func (s *snapshot) growTo(ctx context.Context, n int) error {
	const batch = 128
	from := s.secrets
	err := harness.Parallel(ctx, (n-from+batch-1)/batch, 4, func(ctx context.Context, i int) error {
		var puts []clientv3.Op
		for at := from + i*batch; at < min(n, from+(i+1)*batch); at++ {
			puts = append(puts, clientv3.OpPut(harness.SecretsPrefix+namespace+"/"+harness.SecretName(at), s.value))
		}
		_, err := s.cluster.Etcd.Txn(ctx).Then(puts...).Commit()
		return err
	})
	if err != nil {
		return err
	}
	s.secrets = max(from, n)
	s.path, err = s.cluster.SaveSnapshot(ctx)
	return err
}

func (s *snapshot) inspect(ctx context.Context, _ *workload) (sample, error) {
	cmd, err := s.cluster.PluginCommand(s.cluster.Config, "inspect", "--snapshot", s.path, "--encryption-config", s.config)
	if err != nil {
		return sample{}, err
	}
	measured, out, err := timeProcess(ctx, s.cluster, cmd, 0)
	if want := fmt.Sprintf("aescbc:k1 v1 %d Readable", s.secrets); err == nil && !strings.Contains(strings.Join(strings.Fields(out), " "), want) {
		err = fmt.Errorf("the output lacks %q: %s", want, out)
	}
	return measured, err
}

func (s *snapshot) hash(ctx context.Context, _ *workload) (sample, error) {
	measured, _, err := timeProcess(ctx, s.cluster, exec.Command("sha256sum", s.path), 0)
	return measured, err
}

// timeProcess samples anonymous memory only, since the pages of a mapped file count as resident too.
func timeProcess(ctx context.Context, cluster *harness.Cluster, cmd *exec.Cmd, exitCode int) (measured sample, stdout string, _ error) {
	begin := time.Now()
	process, err := cluster.StartProcess("timed", cmd)
	if err != nil {
		return sample{}, "", err
	}
	running, cancel := process.WhileRunning(ctx)
	defer cancel()
	for tick := time.Tick(10 * time.Millisecond); running.Err() == nil; {
		mib, _ := statusMiB(process.PID(), "RssAnon") // It may just have exited.
		measured.peakMiB = max(measured.peakMiB, mib)
		select {
		case <-tick:
		case <-running.Done():
		}
	}
	measured.seconds = time.Since(begin).Seconds()
	result, err := process.Wait(ctx)
	if err == nil && result.ExitCode != exitCode {
		err = fmt.Errorf("%s", result)
	}
	return measured, result.Stdout, err
}
