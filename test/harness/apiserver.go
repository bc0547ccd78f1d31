package harness

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// APIServer is one kube-apiserver. Its URL and identity survive a restart.
type APIServer struct {
	Clients

	URL string
	// Hostname is empty where the system does not allow a hostname of the server's own. All
	// servers then share one identity Lease.
	Hostname string
	// EncryptionFile is the path of the EncryptionConfiguration, which need not exist.
	EncryptionFile string
	// Flags are read at each start, and override the harness's own.
	Flags []string
	// Process is the latest run of the server.
	Process *Process
	// CA verifies this server's certificate, and no other's. It is set with Options.OwnAddresses.
	CA []byte

	cluster *Cluster
	name    string
	command []string
	port    int
}

func (c *Cluster) startAPIServer(ctx context.Context, binary string, index int) (*APIServer, error) {
	name := fmt.Sprintf("apiserver-%d", index)
	s := &APIServer{
		EncryptionFile: c.path(name + "-encryption.yaml"),
		Flags:          slices.Clone(c.options.APIServerFlags),
		cluster:        c,
		name:           name,
		command:        []string{binary},
	}
	if prefix := withHostname(ctx, name); prefix != nil && !c.options.OneHostname {
		s.Hostname, s.command = name, append(prefix, binary)
	}
	if c.options.Encryption != "" {
		if err := s.WriteEncryption(c.options.Encryption); err != nil {
			return nil, err
		}
	}
	if err := os.WriteFile(c.path(auditPolicyFile), []byte(auditPolicy), 0o600); err != nil {
		return nil, err
	}
	if c.options.OwnAddresses {
		if err := s.takeOwnAddress(index); err != nil {
			return nil, err
		}
	}
	return s, retryTakenPort(func() (err error) {
		if !c.options.OwnAddresses {
			if s.port, err = FreePort(); err != nil {
				return err
			}
			s.URL = fmt.Sprintf("https://127.0.0.1:%d", s.port)
		}
		if s.Clients, err = NewClients(c.config(s.URL, c.credentials.adminToken)); err != nil {
			return err
		}
		return s.run(ctx)
	})
}

// withHostname returns a command prefix that sets the hostname, from which a kube-apiserver
// derives its identity, or nil where that is not allowed.
func withHostname(ctx context.Context, hostname string) []string {
	for _, namespaces := range []string{"-u", "-Uru"} {
		prefix := []string{"unshare", namespaces, "sh", "-c", `hostname "$0" && exec "$@"`, hostname}
		if _, err := output(ctx, "", prefix[0], slices.Concat(prefix[1:], []string{"true"})...); err == nil {
			return prefix
		}
	}
	return nil
}

// unreadHistograms make up most of /metrics, and most of what a scrape costs. The product reads none of them.
var unreadHistograms = []string{
	"apiserver_admission_controller_admission_duration_seconds",
	"apiserver_flowcontrol_priority_level_request_utilization",
	"apiserver_flowcontrol_priority_level_seat_utilization",
	"apiserver_request_body_size_bytes",
	"apiserver_request_duration_seconds",
	"apiserver_request_sli_duration_seconds",
	"apiserver_response_sizes",
	"apiserver_watch_cache_initialization_duration_seconds",
	"apiserver_watch_cache_read_wait_seconds",
	"apiserver_watch_events_dispatch_duration_seconds",
	"apiserver_watch_events_sizes",
	"apiserver_watch_list_duration_seconds",
	"etcd_request_duration_seconds",
	"informer_processing_latency_seconds",
	"workqueue_queue_duration_seconds",
	"workqueue_work_duration_seconds",
}

func (s *APIServer) args() []string {
	c := s.cluster
	args := []string{
		"--etcd-servers=" + c.EtcdURL,
		"--bind-address=127.0.0.1",
		"--advertise-address=127.0.0.1",
		"--endpoint-reconciler-type=none",
		fmt.Sprintf("--secure-port=%d", s.port),
		"--tls-cert-file=" + c.path("tls.crt"),
		"--tls-private-key-file=" + c.path("tls.key"),
		"--client-ca-file=" + c.path("tls.crt"),
		"--token-auth-file=" + c.path("tokens.csv"),
		"--authentication-token-webhook-config-file=" + c.credentials.authenticator,
		"--authentication-token-webhook-version=v1",
		"--authorization-mode=RBAC",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + c.path("accounts.key"),
		"--service-account-signing-key-file=" + c.path("accounts.key"),
		"--service-cluster-ip-range=10.0.0.0/24",
		// Nothing here creates the default ServiceAccount that this plugin demands of Pods.
		"--disable-admission-plugins=ServiceAccount",
	}
	if !c.options.Realistic {
		args = append(args, "--disabled-metrics="+strings.Join(unreadHistograms, ","))
	}
	if c.options.EtcdTLS {
		args = append(args, "--etcd-cafile="+c.path("tls.crt"))
	}
	if exists(s.EncryptionFile) {
		args = append(args, "--encryption-provider-config="+s.EncryptionFile,
			fmt.Sprintf("--encryption-provider-config-automatic-reload=%t", c.options.HotReload))
	}
	if !c.options.NoAudit {
		args = append(args, "--audit-policy-file="+c.path(auditPolicyFile), "--audit-log-path="+s.auditLog(),
			"--audit-log-maxsize=100000")
	}
	return slices.Concat(s.command[1:], args, s.Flags)
}

func (s *APIServer) run(ctx context.Context) error {
	if err := s.Launch(); err != nil {
		return err
	}
	return s.Process.waitReady(ctx, func(ctx context.Context) error {
		if err := s.Kube.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error(); err != nil {
			return err
		}
		_, err := s.Kube.CoreV1().Namespaces().Get(ctx, metav1.NamespaceDefault, metav1.GetOptions{})
		return err
	})
}

// Launch starts a stopped server without waiting, for one that will never be ready.
func (s *APIServer) Launch() error {
	process, err := s.cluster.startServer(s.name, exec.Command(s.command[0], s.args()...))
	if err == nil {
		s.Process = process
	}
	return err
}

// Start starts a stopped server and waits until it is ready.
func (s *APIServer) Start(ctx context.Context) error {
	return retryTakenPort(func() error { return s.run(ctx) })
}

// Stop kills the server. A graceful stop would wait a minute for open watches.
func (s *APIServer) Stop() { s.Process.Kill() }

// Restart is Stop, then Start.
func (s *APIServer) Restart(ctx context.Context) error {
	s.Stop()
	return s.Start(ctx)
}

// WriteEncryption replaces the server's EncryptionConfiguration file. It takes effect at the next
// start, or with Options.HotReload at the next reload.
func (s *APIServer) WriteEncryption(encryption string) error {
	staged, err := s.cluster.WriteFile("encryption-*", []byte(encryption))
	if err != nil {
		return err
	}
	return os.Rename(staged, s.EncryptionFile)
}

// RotateKeys is WriteEncryption, then Restart.
func (s *APIServer) RotateKeys(ctx context.Context, encryption string) error {
	if err := s.WriteEncryption(encryption); err != nil {
		return err
	}
	return s.Restart(ctx)
}
