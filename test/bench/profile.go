package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"golang.org/x/sync/errgroup"

	"github.com/svm-controller/svm-controller/test/harness"
)

// profileSeconds is the length of each part of a CPU profile. The API server cannot be told to end one early.
const profileSeconds = "4"

// profiler writes, for each timed run, the API server's CPU profile and the requests that it answered.
func profiler(c *harness.Cluster, dir string) observer {
	return func(ctx context.Context) (func(*sample) error, error) {
		if err := os.MkdirAll(dir, 0o750); err != nil {
			return nil, err
		}
		before, err := countRequests(ctx, c)
		if err != nil {
			return nil, err
		}
		running, stop := context.WithCancel(ctx)
		var profiling errgroup.Group
		profiling.Go(func() error { return saveProfiles(ctx, c, dir, running.Done()) })
		return func(*sample) error {
			stop()
			if err := profiling.Wait(); err != nil {
				return err
			}
			after, err := countRequests(ctx, c)
			if err != nil {
				return err
			}
			return os.WriteFile(filepath.Join(dir, "requests.txt"), describeRises(before, after), 0o600)
		}, nil
	}
}

func saveProfiles(ctx context.Context, c *harness.Cluster, dir string, stopped <-chan struct{}) error {
	for part := 1; ; part++ {
		profile, err := c.Kube.Discovery().RESTClient().Get().AbsPath("/debug/pprof/profile").Param("seconds", profileSeconds).DoRaw(ctx)
		if err != nil {
			return fmt.Errorf("profiling the API server: %w", err)
		}
		if err := os.WriteFile(filepath.Join(dir, fmt.Sprintf("apiserver-%d.pprof", part)), profile, 0o600); err != nil {
			return err
		}
		select {
		case <-stopped:
			return nil
		default:
		}
	}
}

// countRequests adds up apiserver_request_total over the API groups, since each CRD of a workload has its own.
func countRequests(ctx context.Context, c *harness.Cluster) (map[string]int, error) {
	text, err := c.Kube.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(ctx)
	if err != nil {
		return nil, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(text))
	if err != nil {
		return nil, err
	}
	counts := map[string]int{}
	for _, metric := range families["apiserver_request_total"].GetMetric() {
		labels := map[string]string{}
		for _, pair := range metric.GetLabel() {
			labels[pair.GetName()] = pair.GetValue()
		}
		words := []string{labels["verb"], labels["resource"], labels["subresource"], labels["code"]}
		if labels["dry_run"] != "" {
			words = append(words, "dry run")
		}
		counts[strings.Join(strings.Fields(strings.Join(words, " ")), " ")] += int(metric.GetCounter().GetValue())
	}
	return counts, nil
}

func describeRises(before, after map[string]int) (text []byte) {
	rise := func(request string) int { return after[request] - before[request] }
	for _, request := range slices.SortedFunc(maps.Keys(after), func(a, b string) int { return cmp.Or(rise(b)-rise(a), cmp.Compare(a, b)) }) {
		if rise(request) > 0 {
			text = fmt.Appendf(text, "%7d %s\n", rise(request), request)
		}
	}
	return text
}
