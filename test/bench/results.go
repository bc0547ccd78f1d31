package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
)

// Formats of figures.
const (
	times     = "%.2f×"
	seconds   = "%.2f s"
	mebibytes = "%.0f MiB"
)

// results has the latest result of each case, by name.
type results map[string]result

type result struct {
	Title string `json:"title"`
	// Setting is the date, the versions and the hardware.
	Setting string   `json:"setting"`
	Rows    []row    `json:"rows"`
	Timings []timing `json:"timings"`
	// Chart is set where all timings are of the same work.
	Chart bool `json:"chart"`
}

// row is one figure beside its target.
type row struct {
	Measure string `json:"measure"`
	Figure  string `json:"figure"`
	Target  string `json:"target"`
	Met     bool   `json:"met"`

	skipped bool
}

// timing has one contender's time in each round.
type timing struct {
	Name    string    `json:"name"`
	Seconds []float64 `json:"seconds"`
}

func atLeast(measure string, figure, target float64, format string) row {
	return row{measure, fmt.Sprintf(format, figure), "≥ " + fmt.Sprintf(format, target), figure >= target, math.IsNaN(figure)}
}

func atMost(measure string, figure, target float64, format string) row {
	return row{measure, fmt.Sprintf(format, figure), "≤ " + fmt.Sprintf(format, target), figure <= target, math.IsNaN(figure)}
}

// withoutTarget is for a figure that only sets another in context.
func withoutTarget(r row) row {
	r.Target = ""
	return r
}

// measured drops the rows whose contender ran no round.
func measured(rows ...row) []row {
	return slices.DeleteFunc(rows, func(r row) bool { return r.skipped })
}

func loadResults(path string) (results, error) {
	kept := results{}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return kept, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &kept)
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", path, err)
	}
	return kept, nil
}

func (r results) save(path string) error {
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}

func (r results) inOrder() []result {
	var ordered []result
	for _, name := range caseNames() {
		if result, ok := r[name]; ok {
			ordered = append(ordered, result)
		}
	}
	return ordered
}
