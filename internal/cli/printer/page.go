package printer

import (
	"fmt"
	"strings"

	"github.com/mattn/go-runewidth"

	"github.com/svm-controller/svm-controller/internal/cli/cmdline"
	"github.com/svm-controller/svm-controller/internal/safetext"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// Color is an ANSI foreground code.
type Color string

const (
	plain  Color = ""
	Red    Color = "31"
	Green  Color = "32"
	Yellow Color = "33"
)

// Page collects text for people. Whatever is written through it is safe to print.
type Page struct {
	// Verbose asks for methods, evidence, and all that is fine.
	Verbose bool

	text          strings.Builder
	width, height int // 0 when the text does not go to a terminal
	colored       bool
	blankDue      bool
	commandLine   verdict.CommandLine
}

// Blank separates two blocks. It leaves no trace unless something follows, and once is enough.
func (p *Page) Blank() { p.blankDue = p.text.Len() > 0 }

func (p *Page) writeLine(line string) {
	if p.blankDue {
		p.text.WriteByte('\n')
		p.blankDue = false
	}
	p.text.WriteString(line + "\n")
}

// Linef writes a paragraph. On a terminal it wraps at words, under the format's own indent.
func (p *Page) Linef(format string, args ...any) { p.Coloredf(plain, format, args...) }

func (p *Page) Coloredf(c Color, format string, args ...any) {
	body := strings.TrimLeft(format, " ")
	indent := format[:len(format)-len(body)]
	line := indent
	for i, word := range strings.Split(safetext.Line(fmt.Sprintf(body, args...)), " ") {
		switch {
		case i == 0:
		case p.width > 0 && runewidth.StringWidth(line+" "+word) > p.width:
			p.writeLine(p.paint(c, line))
			line = indent + "  "
		default:
			line += " "
		}
		line += word
	}
	p.writeLine(p.paint(c, line))
}

// Warnings writes a paragraph for each.
func (p *Page) Warnings(warnings ...string) {
	for _, warning := range warnings {
		p.Coloredf(Yellow, "Warning: %s", warning)
	}
}

// Command writes a line to be copied, which is therefore never wrapped.
func (p *Page) Command(line string) { p.writeLine("    " + safetext.Line(line)) }

// CommandLine is the verdict.CommandLine for the cluster that the page is about.
func (p *Page) CommandLine(args ...string) string {
	if p.commandLine == nil {
		return cmdline.Builder{}.Line(args...)
	}
	return p.commandLine(args...)
}

func (p *Page) paint(c Color, text string) string {
	if !p.colored || c == plain {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}

// Table writes aligned columns, the header first. As in kubectl, a table that is wider than the terminal wraps.
func (p *Page) Table(header []string, rows [][]string) {
	const gap = "  "
	rows = append([][]string{header}, rows...)
	widths := make([]int, len(header))
	for _, row := range rows {
		for column := range header {
			widths[column] = max(widths[column], runewidth.StringWidth(safetext.Line(row[column])))
		}
	}
	for _, row := range rows {
		line := ""
		for column, width := range widths {
			line += runewidth.FillRight(safetext.Line(row[column]), width) + gap
		}
		p.writeLine(strings.TrimRight(line, " "))
	}
}

// Names lists a few names, or with --verbose all of them.
func (p *Page) Names(names []string) string {
	if p.Verbose {
		return strings.Join(names, ", ")
	}
	return Examples(names, len(names))
}
