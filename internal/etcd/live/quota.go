package live

import (
	"context"
	"io"
	"net/http"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

const maxMetricsBytes = 8 << 20

// QuotaBytes returns the smallest quota among the etcd servers that answer, or 0 if none does.
func (c *Client) QuotaBytes(ctx context.Context) (smallest int64) {
	for _, cluster := range c.clusters {
		for _, server := range cluster.Endpoints() {
			quota := c.config.quotaOf(ctx, cluster, server)
			if quota > 0 && (smallest == 0 || quota < smallest) {
				smallest = quota
			}
		}
	}
	return smallest
}

func (c Config) quotaOf(ctx context.Context, cluster etcdCluster, server string) int64 {
	ctx, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	status, err := cluster.Status(ctx, server)
	switch {
	case err != nil:
		return 0
	case status.DbSizeQuota > 0:
		return status.DbSizeQuota
	}
	return c.quotaInMetrics(ctx, server)
}

// quotaInMetrics is for etcd before 3.6, whose status lacks the quota.
func (c Config) quotaInMetrics(ctx context.Context, server string) int64 {
	tlsConfig, err := c.tls()
	if err != nil {
		return 0
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, server+"/metrics", nil)
	if err != nil {
		return 0
	}
	transport := &http.Transport{TLSClientConfig: tlsConfig, DisableKeepAlives: true}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return 0
	}
	defer func() { _ = response.Body.Close() }()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, _ := parser.TextToMetricFamilies(io.LimitReader(response.Body, maxMetricsBytes)) // What came before an error is good.
	if metrics := families["etcd_server_quota_backend_bytes"].GetMetric(); len(metrics) > 0 {
		return int64(metrics[0].GetGauge().GetValue())
	}
	return 0
}
