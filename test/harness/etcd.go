package harness

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"os/exec"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
)

// SecretsPrefix is where etcd keeps Secrets. Add "NAMESPACE/" to narrow it.
const SecretsPrefix = "/registry/secrets/"

const etcdPageSize = 500

func (c *Cluster) startEtcd(ctx context.Context) error {
	port, err := FreePort()
	if err != nil {
		return err
	}
	c.EtcdURL = fmt.Sprintf("http://127.0.0.1:%d", port)
	config := clientv3.Config{Logger: zap.NewNop()}
	if c.options.EtcdTLS {
		c.EtcdURL = fmt.Sprintf("https://127.0.0.1:%d", port)
		if config.TLS, err = rest.TLSConfigFor(c.config(c.EtcdURL, "")); err != nil {
			return err
		}
	}
	config.Endpoints = []string{c.EtcdURL}
	client, err := clientv3.New(config)
	if err != nil {
		return err
	}
	c.Etcd = client
	c.onClose(func() { _ = client.Close() })
	return c.runEtcd(ctx, c.path(fmt.Sprintf("etcd-%d", port)))
}

func (c *Cluster) etcdCommand(ctx context.Context, address, data string) (*exec.Cmd, error) {
	if c.options.Kine != "" {
		return c.options.Kine.command(ctx, address, data)
	}
	binary, err := etcdBinary(ctx)
	cmd := exec.Command(binary,
		"--data-dir="+data,
		"--listen-client-urls="+c.EtcdURL,
		"--advertise-client-urls="+c.EtcdURL,
		"--listen-peer-urls=http://127.0.0.1:0",
		"--log-level=error",
		fmt.Sprintf("--quota-backend-bytes=%d", c.options.EtcdQuotaBytes),
		fmt.Sprintf("--unsafe-no-fsync=%t", !c.options.Realistic),
	)
	if c.options.EtcdTLS {
		cmd.Args = append(cmd.Args, "--cert-file="+c.path("tls.crt"), "--key-file="+c.path("tls.key"))
	}
	return cmd, err
}

// EtcdFlags returns the flags with which the plugin or the controller reads etcd.
func (c *Cluster) EtcdFlags() []string {
	if c.options.EtcdTLS {
		return []string{"--etcd-servers=" + c.EtcdURL, "--etcd-cafile=" + c.path("tls.crt")}
	}
	return []string{"--etcd-servers=" + c.EtcdURL}
}

func (c *Cluster) runEtcd(ctx context.Context, data string) error {
	c.etcdData = data
	_, address, _ := strings.Cut(c.EtcdURL, "://")
	cmd, err := c.etcdCommand(ctx, address, data)
	if err != nil {
		return err
	}
	if c.etcd, err = c.startServer("etcd", cmd); err != nil {
		return err
	}
	return c.etcd.waitReady(ctx, func(ctx context.Context) error {
		// gRPC backs off for a second after a refused connection, so knock first.
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err != nil {
			return err
		}
		_, err = c.Revision(ctx)
		return errors.Join(err, conn.Close())
	})
}

// StoredObject is what the bytes in etcd say about one object.
type StoredObject struct {
	Key         string
	ModRevision int64
	Size        int
	// Provider and KeyName are set if the value is encrypted. For KMS, KeyName names the plugin.
	Provider, KeyName string
	// APIVersion is set if it is not.
	APIVersion string
}

// Form is the key's name for an encrypted object, and the apiVersion for any other.
func (o StoredObject) Form() string { return cmp.Or(o.KeyName, o.APIVersion) }

// Stored reads every key under prefix, in order and at one revision. It shares no code with the
// product, whose results it judges.
func (c *Cluster) Stored(ctx context.Context, prefix string) ([]StoredObject, error) {
	var objects []StoredObject
	var revision int64
	for from := prefix; ; from = objects[len(objects)-1].Key + "\x00" {
		page, err := c.Etcd.Get(ctx, from, clientv3.WithRange(clientv3.GetPrefixRangeEnd(prefix)),
			clientv3.WithLimit(etcdPageSize), clientv3.WithRev(revision))
		if err != nil {
			return nil, fmt.Errorf("reading %s from etcd: %w", prefix, err)
		}
		revision = cmp.Or(revision, page.Header.Revision)
		for _, kv := range page.Kvs {
			object := describeValue(kv.Value)
			object.Key, object.ModRevision, object.Size = string(kv.Key), kv.ModRevision, len(kv.Value)
			objects = append(objects, object)
		}
		if !page.More {
			return objects, nil
		}
	}
}

// describeValue leaves the form of an unreadable value empty.
func describeValue(value []byte) StoredObject {
	if rest, ok := bytes.CutPrefix(value, []byte("k8s:enc:")); ok {
		if fields := bytes.SplitN(rest, []byte(":"), 4); len(fields) == 4 {
			return StoredObject{Provider: string(fields[0]), KeyName: string(fields[2])}
		}
	}
	var envelope runtime.Unknown
	if rest, ok := bytes.CutPrefix(value, []byte("k8s\x00")); ok {
		_ = envelope.Unmarshal(rest)
	} else {
		_ = json.Unmarshal(value, &envelope.TypeMeta)
	}
	return StoredObject{APIVersion: envelope.APIVersion}
}

// Forms counts the objects under prefix by their Form.
func (c *Cluster) Forms(ctx context.Context, prefix string) (map[string]int, error) {
	objects, err := c.Stored(ctx, prefix)
	forms := map[string]int{}
	for _, object := range objects {
		forms[object.Form()]++
	}
	return forms, err
}

// ExpectStored returns an error unless Forms is exactly want.
func (c *Cluster) ExpectStored(ctx context.Context, prefix string, want map[string]int) error {
	got, err := c.Forms(ctx, prefix)
	if err == nil && !maps.Equal(got, want) {
		return fmt.Errorf("etcd holds %v under %s, want %v", got, prefix, want)
	}
	return err
}

// Revision returns etcd's current revision.
func (c *Cluster) Revision(ctx context.Context) (int64, error) {
	response, err := c.Etcd.Get(ctx, "/", clientv3.WithCountOnly())
	if err != nil {
		return 0, err
	}
	return response.Header.Revision, nil
}

// Compact drops all of etcd's history, and tells the API servers so in the way that they tell one another.
func (c *Cluster) Compact(ctx context.Context) error {
	revision, err := c.Revision(ctx)
	if err != nil {
		return err
	}
	// Only revisions before the named one are dropped, so it must be later than the present one.
	put, err := c.Etcd.Put(ctx, "compact_rev_key", fmt.Sprint(revision+1))
	if err != nil {
		return err
	}
	_, err = c.Etcd.Compact(ctx, put.Header.Revision, clientv3.WithCompactPhysical())
	return err
}

// Alarms returns etcd's raised alarms, such as "NOSPACE".
func (c *Cluster) Alarms(ctx context.Context) ([]string, error) {
	response, err := c.Etcd.AlarmList(ctx)
	if err != nil {
		return nil, err
	}
	var alarms []string
	for _, alarm := range response.Alarms {
		alarms = append(alarms, alarm.Alarm.String())
	}
	return alarms, nil
}
