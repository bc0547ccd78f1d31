package main

import (
	"context"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/version"

	"github.com/svm-controller/svm-controller/test/harness"
)

// bench is the state of one case.
type bench struct {
	options
	name string
	log  io.Writer

	clusters []*harness.Cluster
	version  *version.Info
	timings  []timing
}

func (b *bench) runCase(ctx context.Context, c benchCase) (result, error) {
	defer func() {
		for _, cluster := range b.clusters {
			cluster.Close()
		}
	}()
	r, err := c.run(b, ctx)
	if err != nil {
		return result{}, err
	}
	r.Timings = b.timings
	r.Setting = fmt.Sprintf("%s, Kubernetes %s.%s, %s, %s/%s, %d cores%s", time.Now().UTC().Format(time.DateOnly),
		b.version.Major, b.version.Minor, runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), hardware())
	if len(b.controllerFlags) > 0 {
		r.Title += fmt.Sprintf(", controller flags %v", b.controllerFlags)
	}
	return r, nil
}

func (b *bench) scaled(n int) int { return max(1, int(math.Round(float64(n)*b.scale))) }

// sample is what one run measured. A figure that the run does not measure is zero.
type sample struct {
	seconds           float64
	peakMiB           float64
	neighbourP99Ms    float64
	firstWriteSeconds float64
	serverMeanMs      float64
	// These two are seconds of processor time.
	serverCPU, controllerCPU float64
}

func elapsed(s sample) float64      { return s.seconds }
func neighbourP99(s sample) float64 { return s.neighbourP99Ms }

// method migrates a workload. Only what it passes to the workload's measure is timed.
type method func(context.Context, *workload) (sample, error)

// contender is one method on one workload.
type contender struct {
	name     string
	rounds   int
	workload *workload
	method   method

	samples []sample
}

// compare runs the contenders one by one, in reverse order every other round so that drift favours
// none. Each run starts from stale objects and must leave none.
func (b *bench) compare(ctx context.Context, contenders ...*contender) error {
	order := slices.Clone(contenders)
	for round := range max(b.rounds, b.slowRounds) {
		for _, c := range order {
			if round >= c.rounds {
				continue
			}
			s, err := c.runOnce(ctx, b.profilers(c, round)...)
			if err != nil {
				return fmt.Errorf("%s, round %d: %w", c.name, round+1, err)
			}
			c.samples = append(c.samples, s)
			fmt.Fprintf(b.log, "   round %d  %-36s %s\n", round+1, c.name, s)
		}
		slices.Reverse(order)
	}
	for _, c := range contenders {
		if c.rounds > 0 {
			b.timings = append(b.timings, timing{Name: c.name, Seconds: c.figures(elapsed)})
		}
	}
	return nil
}

// profilers returns none without --profile.
func (b *bench) profilers(c *contender, round int) []observer {
	if b.profileDir == "" {
		return nil
	}
	return []observer{profiler(c.workload.cluster, filepath.Join(b.profileDir, b.name, fmt.Sprintf("%s, round %d", c.name, round+1)))}
}

func (c *contender) runOnce(ctx context.Context, more ...observer) (sample, error) {
	w := *c.workload
	w.observers = slices.Concat(w.observers, more)
	if w.makeStale == nil { // The method only reads, and checks its own result.
		return c.method(ctx, &w)
	}
	if err := w.makeStale(ctx); err != nil {
		return sample{}, fmt.Errorf("making objects stale: %w", err)
	}
	if w.check(ctx) == nil {
		return sample{}, fmt.Errorf("nothing is stale before the run of %s", c.name)
	}
	s, err := c.method(ctx, &w)
	if err != nil {
		return sample{}, err
	}
	return s, w.check(ctx)
}

func (c *contender) figures(of func(sample) float64) []float64 {
	var figures []float64
	for _, s := range c.samples {
		figures = append(figures, of(s))
	}
	return figures
}

func (c *contender) seconds() float64 { return median(c.figures(elapsed)) }

// ratio is the median of a's figure over b's in the same round, in which the machine's drift cancels.
// Where one ran fewer rounds, it is the ratio of their medians.
func ratio(a, b *contender, of func(sample) float64) float64 {
	if len(a.samples) != len(b.samples) {
		return median(a.figures(of)) / median(b.figures(of))
	}
	ratios := a.figures(of)
	for round, s := range b.samples {
		ratios[round] /= of(s)
	}
	return median(ratios)
}

// peakMiB is the worst of all rounds, since a memory limit must hold in each.
func (c *contender) peakMiB() float64 {
	return slices.Max(c.figures(func(s sample) float64 { return s.peakMiB }))
}

func (s sample) String() string {
	text := fmt.Sprintf("%7.2f s", s.seconds)
	for _, extra := range []struct {
		format string
		value  float64
	}{
		{"  API server CPU %.1f s", s.serverCPU},
		{"  controller CPU %.1f s", s.controllerCPU},
		{"  peak %.0f MiB", s.peakMiB},
		{"  neighbour p99 %.0f ms", s.neighbourP99Ms},
		{"  first write %.2f s", s.firstWriteSeconds},
		{"  mean at the server %.0f ms", s.serverMeanMs},
	} {
		if extra.value > 0 {
			text += fmt.Sprintf(extra.format, extra.value)
		}
	}
	return text
}

// median is NaN for no values.
func median(values []float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// p99 is the nearest-rank 99th percentile.
func p99(values []float64) float64 {
	return slices.Sorted(slices.Values(values))[(len(values)*99+99)/100-1]
}
