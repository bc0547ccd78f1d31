package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"

	yaml "go.yaml.in/yaml/v3"
)

const byteOrderMark = "\ufeff"

// lexeme splits YAML and JSON well enough to find where an item of a flow sequence ends, and what is a comment.
var lexeme = regexp.MustCompile(`(?s)^(?:"(?:[^"\\]|\\.)*"|'[^']*'|#[^\r\n]*|\s+|[\[\]{},:]|[^\s\[\]{},]+)`)

// document is a file's text, in whose lists items are added and removed. All other bytes stay, as they would not in an encoder's output.
// An edit makes the nodes stale.
type document struct {
	text      string
	root      *yaml.Node
	bom, crlf bool
	err       error
}

func newDocument(data []byte) *document {
	d := &document{}
	d.text, d.bom = strings.CutPrefix(string(data), byteOrderMark)
	if d.crlf = strings.Count(d.text, "\r\n") == strings.Count(d.text, "\n"); d.crlf {
		d.text = strings.ReplaceAll(d.text, "\r\n", "\n")
	}
	d.splice(0, 0, "")
	return d
}

func (d *document) bytes() []byte {
	text := d.text
	if d.crlf {
		text = strings.ReplaceAll(text, "\n", "\r\n")
	}
	if d.bom {
		text = byteOrderMark + text
	}
	return []byte(text)
}

func (d *document) splice(from, to int, text string) {
	var parsed yaml.Node
	d.text, d.root = d.text[:from]+text+d.text[to:], &yaml.Node{}
	if yaml.Unmarshal([]byte(d.text), &parsed) == nil && len(parsed.Content) > 0 {
		d.root = parsed.Content[0]
	} else {
		d.err = errors.New("not valid YAML")
	}
}

func resolved(node *yaml.Node) *yaml.Node {
	if node.Alias != nil {
		return node.Alias
	}
	return node
}

// field follows aliases and merge keys. A field that is not there is an empty node.
func field(mapping *yaml.Node, name string) *yaml.Node {
	var fields map[string]yaml.Node
	_ = mapping.Decode(&fields) // What is not a mapping has no fields.
	return resolved(new(fields[name]))
}

// insert adds a value, given as JSON, in the manner of the list's first item, and before or after that.
func (d *document) insert(list *yaml.Node, value string, first bool) {
	sibling := list.Content[0]
	if list.Style&yaml.FlowStyle == 0 {
		from, to, indent := d.blockItem(sibling)
		item := indent + "- " + strings.ReplaceAll(asYAML(value, sibling.Style&yaml.FlowStyle), "\n", "\n  "+indent)
		if first {
			d.splice(from, from, item+"\n")
		} else {
			d.splice(to, to, "\n"+item)
		}
		return
	}
	from, to := d.flowItem(sibling)
	before := d.text[d.lineStart(from):from]
	indent, item, separator := indentOf(before), asYAML(value, yaml.FlowStyle), ", "
	if json.Valid([]byte(d.text)) {
		if item = value; !strings.Contains(d.text, `": `) {
			separator = ","
		}
		if _, inner, several := strings.Cut(d.text[from:to], "\n"); several {
			var indented bytes.Buffer
			_ = json.Indent(&indented, []byte(value), indent, strings.TrimPrefix(indentOf(inner), indent)) // It is valid.
			item = indented.String()
		}
	}
	if before == indent {
		separator = ",\n" + indent
	}
	if first {
		d.splice(from, from, item+separator)
	} else {
		d.splice(to, to, separator+item)
	}
}

// remove takes an item out of a list that has others. Its comments stay.
func (d *document) remove(list *yaml.Node, i int) {
	if list.Style&yaml.FlowStyle == 0 {
		from, to, indent := d.blockItem(list.Content[i])
		kept := ""
		for _, comment := range commentsIn(d.text[from:to]) {
			kept += "\n" + indent + comment
		}
		d.splice(from-1, to, kept)
		return
	}
	from, to := d.flowItem(list.Content[i])
	if i > 0 {
		_, from = d.flowItem(list.Content[i-1])
	} else {
		to = d.offset(list.Content[1])
	}
	kept, indent := "", indentOf(d.text[d.lineStart(to):])
	for _, comment := range commentsIn(d.text[from:to]) {
		kept += " " + comment + "\n" + indent + " "
	}
	d.splice(from, to, kept)
}

// blockItem returns the start of an item's first line, the end of its last, and the indent of its dash.
func (d *document) blockItem(item *yaml.Node) (from, to int, indent string) {
	from = d.lineStart(d.offset(item))
	for from > 0 && !strings.HasPrefix(strings.TrimLeft(d.text[from:], " "), "-") {
		from = d.lineStart(from - 1)
	}
	indent, at := indentOf(d.text[from:]), from
	for line := range strings.Lines(d.text[from:]) {
		switch content := strings.TrimSpace(line); {
		case content == "" || content[0] == '#':
		case at > from && len(indentOf(line)) <= len(indent) && content[0] != '}' && content[0] != ']':
			return from, to, indent
		default:
			to = at + len(strings.TrimSuffix(line, "\n"))
		}
		at += len(line)
	}
	return from, to, indent
}

func (d *document) flowItem(item *yaml.Node) (from, to int) {
	from = d.offset(item)
	to = from
	for at, depth := from, 0; at < len(d.text); {
		token := lexeme.FindString(d.text[at:])
		switch {
		case depth == 0 && (token == "," || token == "]"):
			return from, to
		case token == "[" || token == "{":
			depth++
		case token == "]" || token == "}":
			depth--
		}
		if at += len(token); token[0] != '#' && strings.TrimSpace(token) != "" {
			to = at
		}
	}
	return from, to
}

func commentsIn(text string) (comments []string) {
	for text != "" {
		token := lexeme.FindString(text)
		if text = text[len(token):]; token[0] == '#' {
			comments = append(comments, token)
		}
	}
	return comments
}

// offset turns a node's line and column, which counts characters, into bytes.
func (d *document) offset(node *yaml.Node) int {
	line, column := 1, 1
	for at, char := range d.text {
		if line == node.Line && column == node.Column {
			return at
		}
		if column++; char == '\n' {
			line, column = line+1, 1
		}
	}
	d.err = errors.New("its lines end in an unusual way")
	return len(d.text)
}

func (d *document) lineStart(at int) int { return strings.LastIndex(d.text[:at], "\n") + 1 }

func indentOf(line string) string { return line[:len(line)-len(strings.TrimLeft(line, " \t"))] }

func asYAML(value string, style yaml.Style) string {
	var node yaml.Node
	_ = yaml.Unmarshal([]byte(value), &node) // It is our own JSON.
	for nodes := slices.Clone(node.Content); len(nodes) > 0; nodes = append(nodes[1:], nodes[0].Content...) {
		nodes[0].Style = 0
	}
	node.Content[0].Style = style
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	_ = errors.Join(encoder.Encode(&node), encoder.Close()) // Nor does a Builder fail.
	return strings.TrimSpace(text.String())
}
