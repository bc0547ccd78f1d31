package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/svm-controller/svm-controller/test/harness"
)

const (
	beginMarker = "<!-- begin results -->\n"
	endMarker   = "<!-- end results -->"
	chartFile   = "benchmark.svg"
)

// table is a header and rows of cells.
type table [][]string

// add leaves out a case's title where the row above has it.
func (t *table) add(position int, title string, cells ...string) {
	if position > 0 {
		title = ""
	}
	*t = append(*t, append([]string{title}, cells...))
}

func (r results) targets() table {
	t := table{{"Case", "Measure", "Result", "Target", "Verdict"}}
	for _, result := range r.inOrder() {
		for i, row := range result.Rows {
			verdict := "missed"
			if row.Target == "" {
				verdict = ""
			} else if row.Met {
				verdict = "met"
			}
			t.add(i, result.Title, row.Measure, row.Figure, row.Target, verdict)
		}
	}
	return t
}

// timings shows each round's time, or only how many there were.
func (r results) timings(eachRound bool) table {
	t := table{{"Case", "Run", "Median", "Slowest", "Rounds"}}
	for _, result := range r.inOrder() {
		for i, timing := range result.Timings {
			var rounds []string
			for _, s := range timing.Seconds {
				rounds = append(rounds, fmt.Sprintf("%.1f", s))
			}
			if !eachRound {
				rounds = []string{strconv.Itoa(len(rounds))}
			}
			middle, slowest := fmt.Sprintf("%.1f s", median(timing.Seconds)), fmt.Sprintf("%.1f s", slices.Max(timing.Seconds))
			t.add(i, result.Title, timing.Name, middle, slowest, strings.Join(rounds, ", "))
		}
	}
	return t
}

func (r results) settings() string {
	var settings []string
	for _, result := range r.inOrder() {
		if !slices.Contains(settings, result.Setting) {
			settings = append(settings, result.Setting)
		}
	}
	return "Measured on " + strings.Join(settings, "; and on ") + "."
}

func (r results) print(out io.Writer) error {
	if len(r) == 0 {
		return errors.New("there are no results")
	}
	columns := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, t := range []table{r.timings(true), r.targets()} {
		fmt.Fprintln(columns)
		for _, cells := range t {
			fmt.Fprintln(columns, strings.Join(cells, "\t"))
		}
	}
	fmt.Fprintf(columns, "\n%s\n", r.settings())
	return columns.Flush()
}

func (t table) markdown() string {
	var text strings.Builder
	for i, cells := range t {
		fmt.Fprintf(&text, "| %s |\n", strings.Join(cells, " | "))
		if i == 0 {
			fmt.Fprintf(&text, "|%s\n", strings.Repeat("---|", len(cells)))
		}
	}
	return text.String()
}

// intoPage replaces what stands between the markers.
func (r results) intoPage(page string) (string, error) {
	before, rest, _ := strings.Cut(page, beginMarker)
	_, after, found := strings.Cut(rest, endMarker)
	if !found {
		return "", fmt.Errorf("the page lacks the line %q or a later %q", strings.TrimSpace(beginMarker), endMarker)
	}
	return fmt.Sprintf("%s%s![Median time of each way to migrate](%s)\n\n%s\n%s\n%s\n%s%s",
		before, beginMarker, chartFile, r.targets().markdown(), r.timings(false).markdown(), r.settings(), endMarker, after), nil
}

func (r results) publish() error {
	path, err := harness.RepoPath("docs/develop/benchmark.md")
	if err != nil {
		return err
	}
	old, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	page, err := r.intoPage(string(old))
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return errors.Join(
		os.WriteFile(filepath.Join(filepath.Dir(path), chartFile), []byte(r.chart()), 0o644),
		os.WriteFile(path, []byte(page), 0o644),
	)
}
