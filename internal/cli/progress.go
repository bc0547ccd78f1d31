package cli

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mattn/go-runewidth"

	"github.com/svm-controller/svm-controller/internal/pacing"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

const (
	frameInterval   = 100 * time.Millisecond
	plainInterval   = 5 * time.Second
	waitingInterval = 30 * time.Second
)

// board shows the progress of migrations: as bars that are redrawn on a terminal, and as plain lines elsewhere.
type board struct {
	app   *app
	mu    sync.Mutex
	rows  []row
	drawn int // lines of the last frame
}

type row struct {
	migration
	speed     pacing.Speedometer
	printed   string // the reason on the last plain line
	printedAt time.Time
}

// withProgress shows migrations for as long as work runs. Work reports changes through update.
func (a *app) withProgress(migrations []migration, work func(update func(int, migration))) {
	b := &board{app: a}
	for _, m := range migrations {
		b.rows = append(b.rows, row{migration: m, printedAt: a.Clock.Now()})
	}
	ticker := a.Clock.NewTicker(frameInterval)
	defer ticker.Stop()
	finished := make(chan struct{})
	go func() {
		defer close(finished)
		work(b.update)
	}()
	for {
		select {
		case <-ticker.C():
			b.show(false)
		case <-finished:
			b.show(true)
			return
		}
	}
}

func (b *board) update(i int, m migration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	r := &b.rows[i]
	r.migration = m
	if m.Reason == svmv1.ReasonRewriting {
		r.speed.Note(b.app.Clock.Now(), m.done())
	} else {
		r.speed = pacing.Speedometer{}
	}
}

// show writes outside the lock, so that a stalled terminal cannot hold up a migration.
func (b *board) show(last bool) {
	width, height := b.app.terminalSize(b.app.ErrOut)
	var text string
	b.mu.Lock()
	switch {
	case width == 0:
		text = b.plainLines()
	case last:
		text = b.redraw(nil)
	default:
		text = b.redraw(b.frame(b.app.newPage(b.app.ErrOut), height))
	}
	b.mu.Unlock()
	if text != "" {
		fmt.Fprint(b.app.ErrOut, text)
	}
}

// plainLines has a line for each migration that ended or began to wait, and a periodic one for the others.
func (b *board) plainLines() string {
	var lines strings.Builder
	now := b.app.Clock.Now()
	for i := range b.rows {
		r := &b.rows[i]
		news := r.Reason != r.printed && (r.Phase.Finished() || r.waiting())
		interval := plainInterval
		if r.waiting() {
			interval = waitingInterval
		}
		due := r.active() && now.Sub(r.printedAt) >= interval
		if news || due {
			r.printed, r.printedAt = r.Reason, now
			lines.WriteString(safeText(r.label()+": "+r.describe(now)) + "\n")
		}
	}
	return lines.String()
}

func (b *board) redraw(lines []string) string {
	text := "\r"
	if b.drawn > 0 {
		text += fmt.Sprintf("\x1b[%dA", b.drawn)
	}
	for _, line := range lines {
		text += "\x1b[2K" + line + "\n"
	}
	b.drawn = len(lines)
	return text + "\x1b[J"
}

// frame returns lines that fit the terminal, since one that wraps or scrolls away cannot be redrawn.
func (b *board) frame(p *page, height int) []string {
	const maxBar, minBar, roomForText = 30, 5, 38
	rows, room := b.rows, max(height-2, 1)
	if len(rows) > room {
		rows = slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return !r.active() })
		rows = rows[:min(len(rows), room)]
	}
	width, labelWidth, finished := p.width-1, 0, 0
	for _, r := range b.rows {
		labelWidth = min(max(labelWidth, runewidth.StringWidth(safeText(r.label()))), width*2/5)
		if r.Phase.Finished() {
			finished++
		}
	}
	barWidth := min(width-labelWidth-roomForText, maxBar)
	var lines []string
	for _, r := range rows {
		line := runewidth.FillRight(runewidth.Truncate(safeText(r.label()), labelWidth, "~"), labelWidth) + " "
		if barWidth >= minBar && r.Counts.Total > 0 && !r.waiting() {
			filled := int(int64(barWidth) * min(max(r.done(), 0), r.Counts.Total) / r.Counts.Total)
			line += "[" + strings.Repeat("=", filled) + strings.Repeat(" ", barWidth-filled) + "] "
		}
		line = runewidth.Truncate(line+safeText(r.describe(b.app.Clock.Now())), width, "~")
		lines = append(lines, p.paint(r.color(), line))
	}
	if len(b.rows) > 1 {
		lines = append(lines, runewidth.Truncate(fmt.Sprintf("%d of %d finished", finished, len(b.rows)), width, "~"))
	}
	return lines
}

// active is false for what has ended, and for what only waits its turn in this process.
func (r *row) active() bool {
	return !r.Phase.Finished() && (r.Reason != svmv1.ReasonQueued || r.Name != "")
}

func (r *row) waiting() bool {
	return r.Reason == svmv1.ReasonSuspended || migrator.Reason(r.Reason).Waiting() && r.active()
}

func (r *row) color() color {
	switch {
	case r.Phase == svmv1.PhaseSucceeded:
		return green
	case r.Phase == svmv1.PhaseFailed:
		return red
	case r.waiting():
		return yellow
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
