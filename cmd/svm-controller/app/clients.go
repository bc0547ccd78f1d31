package app

import (
	"fmt"
	"net"
	"strings"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/svm-controller/svm-controller/internal/version"
)

// Request budgets that are apart from --kube-api-qps, so that bulk writes cannot use them up.
const (
	leaseQPS  = 20
	statusQPS = 500
	eventQPS  = 50
	bridgeQPS = 100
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

// isolated returns a copy of config with a rate limit and a connection of its own.
func isolated(config *rest.Config, qps int) *rest.Config {
	config = rest.CopyConfig(config)
	config.QPS, config.Burst = float32(qps), 2*qps
	// client-go shares one connection between equal configs, unless they bring a dialer.
	config.Dial = (&net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}).DialContext
	return config
}
