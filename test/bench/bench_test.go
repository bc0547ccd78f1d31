package main

import (
	"context"
	"encoding/xml"
	"errors"
	"io"
	"math"
	"slices"
	"strings"
	"testing"
)

func TestStatistics(t *testing.T) {
	if odd, even := median([]float64{9, 1, 2}), median([]float64{4, 1, 2, 9}); odd != 2 || even != 3 {
		t.Errorf("got the medians %v and %v, want 2 and 3", odd, even)
	}
	timed := func(rounds ...float64) *contender {
		c := &contender{}
		for _, took := range rounds {
			c.samples = append(c.samples, sample{seconds: took})
		}
		return c
	}
	if paired, uneven := ratio(timed(2, 8, 9), timed(1, 8, 3), elapsed), ratio(timed(9), timed(1, 8, 3), elapsed); paired != 2 || uneven != 3 {
		t.Errorf("got the ratios %v and %v, want 2 and 3", paired, uneven)
	}
	var values []float64
	for i := range 200 {
		values = append(values, float64(200-i))
	}
	if many, one := p99(values), p99(values[:1]); many != 198 || one != 200 {
		t.Errorf("got the percentiles %v and %v, want 198 and 200", many, one)
	}
}

func TestRoundsAlternateAndCountOnlyRealWork(t *testing.T) {
	var order []string
	var stale error
	w := &workload{
		makeStale: func(context.Context) error { stale = errors.New("still stale"); return nil },
		check:     func(context.Context) error { return stale },
	}
	honest := func(name string, rounds int) *contender {
		return &contender{name: name, rounds: rounds, workload: w, method: func(context.Context, *workload) (sample, error) {
			order, stale = append(order, name), nil
			return sample{}, nil
		}}
	}
	b := &bench{options: options{rounds: 3}, log: io.Discard}
	if err := b.compare(t.Context(), honest("a", 3), honest("b", 3), honest("slow", 1)); err != nil {
		t.Fatal(err)
	}
	if want := []string{"a", "b", "slow", "b", "a", "a", "b"}; !slices.Equal(order, want) {
		t.Errorf("ran %v, want %v", order, want)
	}

	lazy := &contender{rounds: 1, workload: w, method: func(context.Context, *workload) (sample, error) { return sample{}, nil }}
	if b.compare(t.Context(), lazy) == nil {
		t.Error("a run that left stale objects was counted")
	}
	w.makeStale, stale = func(context.Context) error { return nil }, nil
	if b.compare(t.Context(), lazy) == nil {
		t.Error("a run with nothing to do was counted")
	}
}

func TestReport(t *testing.T) {
	r := results{"secrets": {
		Title: "a < b", Chart: true, Timings: []timing{{controllerName, []float64{1, 3}}},
		Rows: measured(atLeast("rate", 0.949, 0.95, times), atMost("memory", 90, 128, mebibytes), atLeast("left out", math.NaN(), 1, times)),
	}}
	page, err := r.intoPage("intro\n" + beginMarker + "previous\n" + endMarker + "\nmethod")
	if err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]bool{
		"intro": true, "method": true, "≥ 0.95× | missed": true, "≤ 128 MiB | met": true, "2.0 s | 3.0 s": true, "previous": false, "left out": false,
	} {
		if strings.Contains(page, text) != want {
			t.Errorf("want %q in the page to be %t:\n%s", text, want, page)
		}
	}
	if _, err := r.intoPage("no markers"); err == nil {
		t.Error("a page without markers was accepted")
	}
	if err := xml.Unmarshal([]byte(r.chart()), new(struct{})); err != nil {
		t.Errorf("the chart is not XML: %v", err)
	}
}
