package apiservers

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// ErrServersChanged says that two scrapes cannot be compared.
var ErrServersChanged = apierror.Outage{Err: errors.New("an API server restarted, or the load balancer moved a connection")}

var errUnusableMetrics = errors.New("/metrics is not that of an API server")

// Scrape is the servers' state, and the way to ask them more.
type Scrape struct {
	State
	// Conns has one for each of the Servers. If the state is Spread, any of them reaches any server.
	Conns []*Conn

	spreading   *spreading
	soundCaches *soundCaches
}

// Again scrapes the same processes, over the same connections.
func (s *Scrape) Again(ctx context.Context) (*Scrape, error) { return s.again(ctx, s.Spread) }

func (s *Scrape) again(ctx context.Context, withTraffic bool) (*Scrape, error) {
	next := *s
	next.Servers = slices.Clone(s.Servers)
	if s.Spread {
		return &next, next.scrapeEachInTurn(ctx)
	}
	var group errgroup.Group
	for i, conn := range s.Conns {
		group.Go(func() (err error) {
			if next.Servers[i].Metrics, err = conn.scrape(ctx, withTraffic); err == nil && next.Servers[i].Started != s.Servers[i].Started {
				if s.indexOf(next.Servers[i].Metrics) >= 0 {
					s.spreading.note()
				}
				return ErrServersChanged
			}
			return err
		})
	}
	return &next, group.Wait()
}

func (s State) indexOf(process Metrics) int {
	return slices.IndexFunc(s.Servers, func(server Server) bool {
		return server.Started == process.Started && (server.IDHash == "" || server.IDHash == process.IDHash)
	})
}

func (c *Conn) scrape(ctx context.Context, withTraffic bool) (Metrics, error) {
	contentType, body, err := c.getMetrics(ctx)
	if err != nil {
		return Metrics{}, err
	}
	record := recorders()
	if withTraffic {
		maps.Copy(record, trafficRecorders())
	}
	return parseMetrics(contentType, body, record)
}

func (c *Conn) getMetrics(ctx context.Context) (contentType string, body []byte, _ error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	// A server with many CRDs writes protobuf in about half the time of text.
	accept := string(expfmt.NewFormat(expfmt.TypeProtoDelim)) + ",text/plain;q=0.5"
	result := c.coordination.RESTClient().Get().AbsPath("/metrics").SetHeader("Accept", accept).Do(ctx).ContentType(&contentType)
	if err := result.Error(); err != nil {
		return "", nil, fmt.Errorf("reading /metrics: %w", err)
	}
	body, _ = result.Raw()
	return contentType, body, nil
}

func decode(contentType string, body []byte, wanted func(name []byte) bool) ([]*dto.MetricFamily, error) {
	if strings.HasPrefix(contentType, expfmt.ProtoType) {
		return decodeProtobuf(body, wanted)
	}
	return decodeText(body, wanted)
}

// parseMetrics decodes only the wanted families, a few dozen samples out of tens of thousands.
func parseMetrics(contentType string, body []byte, record map[string]recorder) (Metrics, error) {
	families, err := decode(contentType, body, func(name []byte) bool { return record[string(name)] != nil })
	if err != nil {
		return Metrics{}, fmt.Errorf("%w: %w", errUnusableMetrics, err)
	}
	s := Metrics{
		objects: map[schema.GroupResource]int64{}, bytes: map[schema.GroupResource]int64{}, etcdLists: map[string]int{},
		Operations: map[Series]int{}, KeyIDReports: map[keyconfig.Key]float64{}, Traffic: map[schema.GroupVersionResource]Traffic{},
	}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			labels := labelsOf(metric)
			record[family.GetName()](&s, labels, valueOf(metric))
			s.IDHash = cmp.Or(labels["apiserver_id_hash"], s.IDHash)
		}
	}
	if s.Started == 0 {
		return Metrics{}, errUnusableMetrics
	}
	s.LostEtcd = s.cutWatches > 0 || s.etcdCalls == 0
	return s, nil
}

func decodeProtobuf(body []byte, wanted func(name []byte) bool) ([]*dto.MetricFamily, error) {
	const nameField = 1
	var families []*dto.MetricFamily
	for len(body) > 0 {
		message, size := protowire.ConsumeBytes(body)
		if size < 0 {
			return nil, protowire.ParseError(size)
		}
		body = body[size:]
		if field, _, tagSize := protowire.ConsumeTag(message); field == nameField {
			if name, _ := protowire.ConsumeBytes(message[tagSize:]); !wanted(name) {
				continue
			}
		}
		family := &dto.MetricFamily{}
		if err := proto.Unmarshal(message, family); err != nil {
			return nil, err
		}
		if wanted([]byte(family.GetName())) {
			families = append(families, family)
		}
	}
	return families, nil
}

func decodeText(body []byte, wanted func(name []byte) bool) ([]*dto.MetricFamily, error) {
	var samples bytes.Buffer
	for line := range bytes.Lines(body) {
		if end := bytes.IndexAny(line, "{ "); end > 0 && wanted(line[:end]) {
			samples.Write(line)
		}
	}
	samples.WriteByte('\n')
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(&samples)
	return slices.Collect(maps.Values(families)), err
}

func labelsOf(metric *dto.Metric) map[string]string {
	labels := make(map[string]string, len(metric.GetLabel()))
	for _, pair := range metric.GetLabel() {
		labels[pair.GetName()] = pair.GetValue()
	}
	return labels
}

func valueOf(metric *dto.Metric) float64 {
	return cmp.Or(metric.GetCounter().GetValue(), metric.GetGauge().GetValue(), metric.GetUntyped().GetValue())
}
