package cli

import (
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/mattn/go-runewidth"
	"golang.org/x/term"

	"github.com/svm-controller/svm-controller/internal/safetext"
)

// color is an ANSI foreground code.
type color string

const (
	plain  color = ""
	red    color = "31"
	green  color = "32"
	yellow color = "33"
)

// page collects text for people. Whatever is written through it is safe to print.
type page struct {
	text    strings.Builder
	width   int // 0 when the text does not go to a terminal
	colored bool
}

func (a *app) newPage(w io.Writer) *page {
	width, _ := a.terminalSize(w)
	return &page{width: width, colored: width > 0 && a.Getenv("NO_COLOR") == ""}
}

// terminalSize returns zeros unless w is a terminal that can move its cursor.
func (a *app) terminalSize(w io.Writer) (width, height int) {
	file, ok := w.(*os.File)
	oldWindowsConsole := runtime.GOOS == "windows" && a.Getenv("WT_SESSION") == "" && a.Getenv("TERM") == ""
	if !ok || oldWindowsConsole || a.Getenv("TERM") == "dumb" {
		return 0, 0
	}
	width, height, err := term.GetSize(int(file.Fd()))
	if err != nil {
		return 0, 0
	}
	return width, height
}

func (p *page) String() string { return p.text.String() }

// blank separates two blocks.
func (p *page) blank() {
	if p.text.Len() > 0 {
		p.text.WriteByte('\n')
	}
}

// linef writes a paragraph. On a terminal it wraps at words, under the format's own indent.
func (p *page) linef(format string, args ...any) { p.coloredf(plain, format, args...) }

func (p *page) coloredf(c color, format string, args ...any) {
	body := strings.TrimLeft(format, " ")
	indent := format[:len(format)-len(body)]
	line := indent
	for i, word := range strings.Split(safeText(fmt.Sprintf(body, args...)), " ") {
		switch {
		case i == 0:
		case p.width > 0 && runewidth.StringWidth(line+" "+word) > p.width:
			p.text.WriteString(p.paint(c, line) + "\n")
			line = indent + "  "
		default:
			line += " "
		}
		line += word
	}
	p.text.WriteString(p.paint(c, line) + "\n")
}

// command writes a line to be copied, which is therefore never wrapped.
func (p *page) command(line string) { p.text.WriteString("    " + safeText(line) + "\n") }

func (p *page) paint(c color, text string) string {
	if !p.colored || c == plain {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}

// table writes aligned columns, the header first. Where they do not fit, it leaves out
// the columns that say nothing, and if that is not enough, each row becomes a paragraph.
func (p *page) table(header []string, rows [][]string) {
	for _, keepEmpty := range []bool{true, false} {
		lines := make([]string, len(rows)+1)
		for column, title := range header {
			if !keepEmpty && !slices.ContainsFunc(rows, func(row []string) bool { return !isEmptyCell(row[column]) }) {
				continue
			}
			cells, width := []string{title}, len(title)
			for _, row := range rows {
				cells = append(cells, safeText(row[column]))
				width = max(width, runewidth.StringWidth(safeText(row[column])))
			}
			for i, text := range cells {
				lines[i] += runewidth.FillRight(text, width) + "  "
			}
		}
		if p.width == 0 || runewidth.StringWidth(lines[0])-2 <= p.width {
			for _, line := range lines {
				p.text.WriteString(strings.TrimRight(line, " ") + "\n")
			}
			return
		}
	}
	p.paragraphs(header, rows)
}

func isEmptyCell(text string) bool { return text == none || text == "0" }

func (p *page) paragraphs(header []string, rows [][]string) {
	for _, row := range rows {
		var cells []string
		for column := 1; column < len(row); column++ {
			if !isEmptyCell(row[column]) {
				cells = append(cells, strings.ToLower(header[column])+": "+row[column])
			}
		}
		p.linef("%s", row[0])
		p.linef("  %s", strings.Join(cells, ", "))
	}
}

// none fills a cell that has no value.
const none = "-"

func safeText(text string) string { return safetext.Line(text) }

// safeLines keeps the line breaks of a message, indented so that no line can pass for one of ours.
func safeLines(text string) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	for i, line := range lines {
		lines[i] = safeText(strings.TrimSpace(line))
	}
	return strings.Join(lines, "\n  ")
}

// cell returns text if it is known and not empty.
func cell(known bool, text string) string {
	if !known || text == "" {
		return none
	}
	return text
}
