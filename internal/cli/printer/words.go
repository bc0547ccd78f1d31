package printer

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/svm-controller/svm-controller/internal/safetext"
)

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
	for _, text := range g.Texts {
		p.Coloredf(c, "%s", text)
		if names := g.Names[text]; len(names) != all {
			p.Linef("  %s", p.Names(names))
		}
	}
}

// Examples names the first few of total things.
func Examples(names []string, total int) string { return safetext.List(names, total, 5) }

const ordinaryWords = "a admission all an clients during every it its manifests no not nothing objects only other some " +
	"the their they this without"

// Sentence adds a capital and a full stop to a message.
func Sentence(message string) string { return capitalized(strings.TrimSuffix(message, ".")) + "." }

// capitalized starts a sentence. A first word that may be a name, such as a host's or a resource's, stays as it is.
func capitalized(text string) string {
	word, _, _ := strings.Cut(text, " ")
	if slices.Contains(strings.Fields(ordinaryWords), word) {
		return strings.ToUpper(text[:1]) + text[1:]
	}
	return text
}
