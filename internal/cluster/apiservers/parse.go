package apiservers

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/runtime/schema"

	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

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
	parsed := Metrics{
		objects:      map[schema.GroupResource]int64{},
		bytes:        map[schema.GroupResource]int64{},
		etcdLists:    map[string]int{},
		Operations:   map[Series]int{},
		KeyIDReports: map[keyconfig.Key]float64{},
		Traffic:      map[schema.GroupVersionResource]Traffic{},
	}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			labels := labelsOf(metric)
			record[family.GetName()](&parsed, labels, valueOf(metric))
			parsed.IDHash = cmp.Or(labels["apiserver_id_hash"], parsed.IDHash)
		}
	}
	if parsed.Started == 0 {
		return Metrics{}, errUnusableMetrics
	}
	parsed.LostEtcd = parsed.cutWatches > 0 || parsed.etcdCalls == 0
	return parsed, nil
}

// decodeProtobuf reads the name at the start of each family, and skips an unwanted one without decoding it.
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
