package printer

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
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
	text          strings.Builder
	width, height int // 0 when the text does not go to a terminal
	colored       bool
	commandLine   verdict.CommandLine
}

// Blank separates two blocks.
func (p *Page) Blank() {
	if p.text.Len() > 0 {
		p.text.WriteByte('\n')
	}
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
			p.text.WriteString(p.paint(c, line) + "\n")
			line = indent + "  "
		default:
			line += " "
		}
		line += word
	}
	p.text.WriteString(p.paint(c, line) + "\n")
}

// Warnings writes a paragraph for each.
func (p *Page) Warnings(warnings ...string) {
	for _, warning := range warnings {
		p.Coloredf(Yellow, "Warning: %s", warning)
	}
}

// Command writes a line to be copied, which is therefore never wrapped.
func (p *Page) Command(line string) { p.text.WriteString("    " + safetext.Line(line) + "\n") }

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
		p.text.WriteString(strings.TrimRight(line, " ") + "\n")
	}
}

// None fills a cell that has no value.
const None = "-"

// Number fills a cell with n, if that is known.
func Number(known bool, n int) string {
	if !known {
		return None
	}
	return strconv.Itoa(n)
}

// OrNone fills a cell that may be empty.
func OrNone(text string) string { return cmp.Or(text, None) }

// Grouped collects, in order of first appearance, the names that share a text.
type Grouped struct {
	Texts []string
	Names map[string][]string
}

func (g *Grouped) Add(text, name string) {
	if g.Names == nil {
		g.Names = map[string][]string{}
	}
	if g.Names[text] == nil {
		g.Texts = append(g.Texts, text)
	}
	g.Names[text] = append(g.Names[text], name)
}

// write lists no names under a text that all of them share.
func (g *Grouped) write(p *Page, c Color, all int) {
	if len(g.Texts) > 0 {
		p.Blank()
	}
	for _, text := range g.Texts {
		p.Coloredf(c, "%s", text)
		if names := g.Names[text]; len(names) != all {
			p.Linef("  %s", strings.Join(names, ", "))
		}
	}
}

// Counted returns "1 object" or "2 objects".
func Counted[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.FormatInt(int64(n), 10) + " " + noun
}

// Examples names the first few of total things.
func Examples(names []string, total int) string { return safetext.List(names, total, 5) }

// Capitalized starts a sentence. A first word that may be a name, such as a host's or a resource's, stays as it is.
func Capitalized(text string) string {
	word, _, _ := strings.Cut(text, " ")
	if slices.Contains([]string{"a", "an", "during", "it", "no", "not", "nothing", "only", "other", "some", "the", "they", "this"}, word) {
		return strings.ToUpper(text[:1]) + text[1:]
	}
	return text
}
