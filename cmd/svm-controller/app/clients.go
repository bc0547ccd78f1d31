package app

import (
	"fmt"
	"net"
	"strings"
	"time"

	apiextensions "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset"
	"k8s.io/apimachinery/pkg/runtime"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/migrate/svmclient"
	"github.com/svm-controller/svm-controller/internal/version"
)

// Request budgets that are apart from --kube-api-qps, so that bulk writes cannot use them up.
const (
	leaseQPS  = 20
	statusQPS = 500
	eventQPS  = 50
	// controllerQPS is for each client of the controllers that only ask for migrations, or watch them.
	controllerQPS = 100
	// referencesQPS allows about 100 moves a second.
	referencesQPS = 500
)

const requestTimeout = 15 * time.Second

func (o *options) restConfig(logger klog.Logger) (*rest.Config, error) {
	config, err := clientcmd.BuildConfigFromFlags(o.master, o.kubeconfig)
	if clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("not running in a cluster: pass --kubeconfig (%w)", rest.ErrNotInCluster)
	}
	if err != nil {
		return nil, fmt.Errorf("loading --kubeconfig: %w", err)
	}
	config.UserAgent = version.UserAgent(program)
	config.WarningHandler = rest.NewWarningWriter(warningLog{logger}, rest.WarningWriterOptions{Deduplicate: true})
	return config, nil
}

// warningLog takes the API server's warnings, each of which client-go writes once.
type warningLog struct{ logger klog.Logger }

func (w warningLog) Write(line []byte) (int, error) {
	w.logger.Info("The API server sent a warning", "text", strings.TrimPrefix(strings.TrimSpace(string(line)), "Warning: "))
	return len(line), nil
}

// clients are those of the controllers. The engine and the election make their own.
type clients struct {
	// status reads migrations and writes their status.
	status *svmclient.Client
	// crds uses protobuf, which is cheaper for large CRDs.
	crds *apiextensions.Clientset
	// events writes Events, and the Secrets that hold saved originals.
	events *corev1client.CoreV1Client
	// shared is for the polls and the records, and has the config for any controller that needs a rate limit of its own.
	shared *cluster.Clients
}

func newClients(config *rest.Config) (*clients, error) {
	status, err := svmclient.New(isolated(config, statusQPS))
	if err != nil {
		return nil, fmt.Errorf("creating the status client: %w", err)
	}
	crdConfig := isolated(config, controllerQPS)
	crdConfig.ContentType = runtime.ContentTypeProtobuf
	crds, err := apiextensions.NewForConfig(crdConfig)
	if err != nil {
		return nil, fmt.Errorf("creating the CRD client: %w", err)
	}
	eventConfig := isolated(config, eventQPS)
	eventConfig.Timeout = requestTimeout
	eventConfig.ContentType = runtime.ContentTypeProtobuf
	events, err := corev1client.NewForConfig(eventConfig)
	if err != nil {
		return nil, fmt.Errorf("creating the Event client: %w", err)
	}
	shared, err := cluster.NewClients(isolated(config, controllerQPS), clock.RealClock{})
	if err != nil {
		return nil, fmt.Errorf("creating the controllers' clients: %w", err)
	}
	return &clients{status: status, crds: crds, events: events, shared: shared}, nil
}

func (c *clients) close() { c.shared.Close() }

// isolated returns a copy of config with a rate limit and a connection of its own.
func isolated(config *rest.Config, qps int) *rest.Config {
	config = rest.CopyConfig(config)
	config.QPS = float32(qps)
	config.Burst = 2 * qps
	// client-go shares one connection between equal configs, unless they bring a dialer.
	config.Dial = (&net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}).DialContext
	return config
}
