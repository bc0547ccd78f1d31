// Package yamltext has what comes before the decoding of a user's YAML or JSON file: turning its bytes into text,
// and measuring what its aliases would expand to.
package yamltext

import (
	"io"

	yaml "go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// NewReader returns a file's text as UTF-8 with no byte order mark. A file in UTF-16 must begin with that mark.
func NewReader(file io.Reader) io.Reader {
	return transform.NewReader(file, unicode.BOMOverride(unicode.UTF8.NewDecoder()))
}

// Size counts nodes, and the bytes of their values. Each count stops at ceiling.
type Size struct{ Nodes, Bytes int }

// ceiling is above any caller's limit, and keeps nested aliases from overflowing a count.
const ceiling = 1 << 29

func (s Size) plus(other Size) Size {
	return Size{
		Nodes: min(s.Nodes+other.Nodes, ceiling),
		Bytes: min(s.Bytes+other.Bytes, ceiling),
	}
}

// Expansion is what a tree comes to once its aliases are expanded.
type Expansion struct {
	Total Size
	// OfAliases is the part of Total that the aliases add.
	OfAliases Size
	// Endless means that an anchor contains an alias of itself, which the sizes leave out.
	Endless bool
}

// Measure expands nothing, so its time is that of one walk over the tree.
func Measure(root *yaml.Node) Expansion {
	var expansion Expansion
	anchors := map[*yaml.Node]Size{}
	var measure func(node *yaml.Node) Size
	measure = func(node *yaml.Node) Size {
		if node.Kind == yaml.AliasNode {
			size, complete := anchors[node.Alias]
			expansion.Endless = expansion.Endless || !complete
			expansion.OfAliases = expansion.OfAliases.plus(size)
			return size
		}
		size := Size{Nodes: 1, Bytes: len(node.Value)}
		for _, child := range node.Content {
			size = size.plus(measure(child))
		}
		if node.Anchor != "" {
			anchors[node] = size
		}
		return size
	}
	total := measure(root)
	expansion.Total = total
	return expansion
}
