package cli

import (
	"strconv"
	"strings"

	"github.com/svm-controller/svm-controller/internal/safetext"
)

// grouped collects, in order of first appearance, the names that share a text.
type grouped struct {
	texts []string
	names map[string][]string
}

func (g *grouped) add(text, name string) {
	if g.names == nil {
		g.names = map[string][]string{}
	}
	if g.names[text] == nil {
		g.texts = append(g.texts, text)
	}
	g.names[text] = append(g.names[text], name)
}

// write lists no names under a text that all of them share.
func (g *grouped) write(p *page, c color, all int) {
	if len(g.texts) > 0 {
		p.blank()
	}
	for _, text := range g.texts {
		p.coloredf(c, "%s", text)
		if names := g.names[text]; len(names) != all {
			p.linef("  %s", strings.Join(names, ", "))
		}
	}
}

// counted returns "1 object" or "2 objects".
func counted[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.FormatInt(int64(n), 10) + " " + noun
}

// examples names the first few of total things.
func examples(names []string, total int) string { return safetext.List(names, total, 5) }
