package printer

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mattn/go-runewidth"

	"github.com/svm-controller/svm-controller/internal/engine/pacing"
	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/internal/safetext"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

const (
	frameInterval   = 100 * time.Millisecond
	plainInterval   = 5 * time.Second
	waitingInterval = 30 * time.Second
	// With more migrations than fewRows, only one that waits or fails gets a line of its own.
	fewRows = 5
)

// display shows the progress of migrations: as bars that are redrawn on a terminal, and as plain lines elsewhere.
type display struct {
	Printer
	mu    sync.Mutex
	rows  []row
	drawn int // lines of the last frame

	summarizedAt time.Time
}

type row struct {
	Migration
	speed     pacing.Throughput
	printed   string // the reason on the last plain line
	printedAt time.Time
}

// Progress is a migrate.Progress that shows migrations until it is stopped.
func (pr Printer) Progress(migrations migrate.Migrations) (update func(int, migrate.Migration), stop func()) {
	d := &display{Printer: pr, summarizedAt: pr.Clock.Now()}
	for _, m := range migrations {
		d.rows = append(d.rows, row{Migration: NewMigration(m), printedAt: pr.Clock.Now()})
	}
	ticker := pr.Clock.NewTicker(frameInterval)
	stopped := make(chan struct{})
	go func() {
		for {
			select {
			case <-ticker.C():
				d.show(false)
			case <-stopped:
				return
			}
		}
	}()
	return d.update, func() {
		stopped <- struct{}{}
		ticker.Stop()
		d.show(true)
	}
}

func (d *display) update(i int, m migrate.Migration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	r := &d.rows[i]
	r.Migration = NewMigration(m)
	if m.Reason == svmv1.ReasonRewriting {
		r.speed.Note(d.Clock.Now(), r.done())
	} else {
		r.speed = pacing.Throughput{}
	}
}

// show writes outside the lock, so that a stalled terminal cannot hold up a migration.
func (d *display) show(last bool) {
	p := d.newPage(d.ErrOut)
	var text string
	d.mu.Lock()
	switch {
	case p.width == 0:
		text = d.plainLines()
	case last:
		text = d.redraw(nil)
	default:
		text = d.redraw(d.frame(p))
	}
	d.mu.Unlock()
	if text != "" {
		fmt.Fprint(d.ErrOut, text)
	}
}

// plainLines has a line for each migration that ended or began to wait, and a periodic one for the others.
func (d *display) plainLines() string {
	var lines strings.Builder
	now := d.Clock.Now()
	summarize := len(d.rows) > fewRows && !d.IsVerbose()
	for i := range d.rows {
		r := &d.rows[i]
		uneventful := summarize && r.Phase != svmv1.PhaseFailed && !r.waiting()
		news := r.Reason != r.printed && (r.Phase.Finished() || r.waiting())
		interval := plainInterval
		if r.waiting() {
			interval = waitingInterval
		}
		due := r.active() && now.Sub(r.printedAt) >= interval
		if (news || due) && !uneventful {
			r.printed = r.Reason
			r.printedAt = now
			lines.WriteString(safetext.Line(r.label()+": "+r.describe(now)) + "\n")
		}
	}
	if summarize && now.Sub(d.summarizedAt) >= plainInterval {
		d.summarizedAt = now
		lines.WriteString(d.summary() + "\n")
	}
	return lines.String()
}

func (d *display) summary() string {
	finished := 0
	var objects int64
	for _, r := range d.rows {
		objects += r.done()
		if r.Phase.Finished() {
			finished++
		}
	}
	return fmt.Sprintf("%d of %d finished, with %s done", finished, len(d.rows), safetext.Counted(objects, "object"))
}

func (d *display) redraw(lines []string) string {
	text := "\r"
	if d.drawn > 0 {
		text += fmt.Sprintf("\x1b[%dA", d.drawn)
	}
	for _, line := range lines {
		text += "\x1b[2K" + line + "\n"
	}
	d.drawn = len(lines)
	return text + "\x1b[J"
}

// frame returns lines that fit the terminal, since one that wraps or scrolls away cannot be redrawn.
func (d *display) frame(p *Page) []string {
	const (
		maxBar    = 30
		minBar    = 5
		textWidth = 38
	)
	rows := d.rows
	maxRows := max(p.height-2, 1)
	if len(rows) > maxRows {
		rows = slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return !r.active() })
		rows = rows[:min(len(rows), maxRows)]
	}
	width := p.width - 1
	labelWidth := 0
	for _, r := range d.rows {
		labelWidth = min(max(labelWidth, runewidth.StringWidth(safetext.Line(r.label()))), width*2/5)
	}
	barWidth := min(width-labelWidth-textWidth, maxBar)
	var lines []string
	for _, r := range rows {
		line := runewidth.FillRight(runewidth.Truncate(safetext.Line(r.label()), labelWidth, "~"), labelWidth) + " "
		if barWidth >= minBar && r.Counts.Total > 0 && !r.waiting() {
			filled := int(int64(barWidth) * min(max(r.done(), 0), r.Counts.Total) / r.Counts.Total)
			line += "[" + strings.Repeat("=", filled) + strings.Repeat(" ", barWidth-filled) + "] "
		}
		line = runewidth.Truncate(line+safetext.Line(r.describe(d.Clock.Now())), width, "~")
		lines = append(lines, p.paint(r.color(), line))
	}
	if len(d.rows) > 1 {
		lines = append(lines, runewidth.Truncate(d.summary(), width, "~"))
	}
	return lines
}

func (r *row) done() int64 { return migrator.Counts(r.Counts).Done() }

// active is false for what has ended, and for what is only queued in this process.
func (r *row) active() bool {
	return !r.Phase.Finished() && (r.Reason != svmv1.ReasonQueued || r.Name != "")
}

func (r *row) waiting() bool {
	if r.Reason == svmv1.ReasonSuspended {
		return true
	}
	return migrator.Reason(r.Reason).Waiting() && r.active()
}

func (r *row) color() Color {
	switch {
	case r.Phase == svmv1.PhaseSucceeded:
		return Green
	case r.Phase == svmv1.PhaseFailed:
		return Red
	case r.waiting():
		return Yellow
	}
	return plain
}

func (r *row) describe(now time.Time) string {
	var parts []string
	if r.Counts.Total > 0 {
		parts = append(parts, fmt.Sprintf("%d/%d", r.done(), r.Counts.Total))
	}
	if r.Counts.Failed > 0 {
		parts = append(parts, fmt.Sprintf("%d failed", r.Counts.Failed))
	}
	switch {
	case r.Phase.Finished():
		parts = append(parts, string(r.Phase))
	case r.Reason == svmv1.ReasonRewriting:
		parts = append(parts, r.pace(now)...)
	case r.Message != "" && r.active():
		parts = append(parts, r.Reason+": "+r.Message)
	default:
		parts = append(parts, r.Reason)
	}
	return strings.Join(parts, ", ")
}

// pace returns the rate and the time left, as far as they are known.
func (r *row) pace(now time.Time) []string {
	var parts []string
	if rate, known := r.speed.Rate(); known {
		parts = append(parts, fmt.Sprintf("%.0f/s", rate))
	}
	if end := r.EstimatedCompletionTime; end != nil {
		parts = append(parts, max(end.Sub(now), time.Second).Round(time.Second).String()+" left")
	}
	return parts
}
