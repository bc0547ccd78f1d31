package keyfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"regexp"
	"strings"

	yaml "go.yaml.in/yaml/v3"
)

const byteOrderMark = "\ufeff"

// lexeme splits YAML and JSON well enough to find where an item of a flow sequence ends, and what is a comment.
var lexeme = regexp.MustCompile(`(?s)^(?:"(?:[^"\\]|\\.)*"|'[^']*'|#[^\r\n]*|\s+|[\[\]{},:]|[^\s\[\]{},]+)`)

// document adds items to the lists of a YAML or JSON text, and removes them. It edits the text itself, since
// an encoder would lose the user's layout. Each edit parses it again, so nodes from before one must not be used.
type document struct {
	text      string
	root      *yaml.Node
	bom, crlf bool
	err       error
}

func newDocument(data []byte) *document {
	d := &document{}
	d.text, d.bom = strings.CutPrefix(string(data), byteOrderMark)
	d.crlf = strings.Count(d.text, "\r\n") == strings.Count(d.text, "\n")
	if d.crlf {
		d.text = strings.ReplaceAll(d.text, "\r\n", "\n")
	}
	d.parse()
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
	d.text = d.text[:from] + text + d.text[to:]
	d.parse()
}

func (d *document) parse() {
	var parsed yaml.Node
	err := yaml.Unmarshal([]byte(d.text), &parsed)
	if err != nil || len(parsed.Content) == 0 {
		d.root = &yaml.Node{}
		d.err = errors.New("not valid YAML")
		return
	}
	d.root = parsed.Content[0]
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

// prepend adds a value, given as JSON, at the start of a list, and in the manner of its first item.
func (d *document) prepend(list *yaml.Node, value string) {
	if list.Style&yaml.FlowStyle == 0 {
		d.prependInBlock(list.Content[0], value)
	} else {
		d.prependInFlow(list.Content[0], value)
	}
}

func (d *document) prependInBlock(sibling *yaml.Node, value string) {
	from, _, indent := d.blockItem(sibling)
	lines := asYAML(value, sibling.Style&yaml.FlowStyle)
	d.splice(from, from, indent+"- "+strings.ReplaceAll(lines, "\n", "\n  "+indent)+"\n")
}

func (d *document) prependInFlow(sibling *yaml.Node, value string) {
	from, to := d.flowItem(sibling)
	before := d.text[d.lineStart(from):from]
	indent := indentOf(before)
	isJSON := json.Valid([]byte(d.text))

	item := asYAML(value, yaml.FlowStyle)
	if isJSON {
		item = indentedLike(d.text[from:to], indent, value)
	}
	separator := ", "
	switch {
	case before == indent: // Each item starts a line.
		separator = ",\n" + indent
	case isJSON && !strings.Contains(d.text, `": `): // It is compact.
		separator = ","
	}
	d.splice(from, from, item+separator)
}

// indentedLike lays out a JSON value as its sibling is, which starts on a line with the given indent.
func indentedLike(sibling, indent, value string) string {
	_, inner, severalLines := strings.Cut(sibling, "\n")
	if !severalLines {
		return value
	}
	step := strings.TrimPrefix(indentOf(inner), indent)
	var indented bytes.Buffer
	_ = json.Indent(&indented, []byte(value), indent, step) // It is our own JSON.
	return indented.String()
}

// remove takes an item out of a list that has others. Its comments stay.
func (d *document) remove(list *yaml.Node, i int) {
	if list.Style&yaml.FlowStyle == 0 {
		d.removeFromBlock(list.Content[i])
	} else {
		d.removeFromFlow(list.Content, i)
	}
}

func (d *document) removeFromBlock(item *yaml.Node) {
	from, to, indent := d.blockItem(item)
	kept := ""
	for _, comment := range commentsIn(d.text[from:to]) {
		kept += "\n" + indent + comment
	}
	d.splice(from-len("\n"), to, kept)
}

func (d *document) removeFromFlow(items []*yaml.Node, i int) {
	from, to := d.flowItem(items[i])
	// The comma before the item goes with it, or the one after the first item.
	if i > 0 {
		_, from = d.flowItem(items[i-1])
	} else {
		to = d.offset(items[1])
	}
	indent := indentOf(d.text[d.lineStart(to):])
	kept := ""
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
	indent = indentOf(d.text[from:])
	at := from
	for line := range strings.Lines(d.text[from:]) {
		content := strings.TrimSpace(line)
		outdented := at > from && len(indentOf(line)) <= len(indent)
		closesFlow := strings.HasPrefix(content, "}") || strings.HasPrefix(content, "]")
		switch {
		case content == "" || content[0] == '#':
		case outdented && !closesFlow:
			return from, to, indent
		default:
			to = at + len(strings.TrimSuffix(line, "\n"))
		}
		at += len(line)
	}
	return from, to, indent
}

// flowItem returns the start and the end of an item of a flow sequence, without the comments after it.
func (d *document) flowItem(item *yaml.Node) (from, to int) {
	from = d.offset(item)
	to = from
	depth := 0
	for at := from; at < len(d.text); {
		token := lexeme.FindString(d.text[at:])
		switch {
		case depth == 0 && (token == "," || token == "]"):
			return from, to
		case token == "[" || token == "{":
			depth++
		case token == "]" || token == "}":
			depth--
		}
		at += len(token)
		if token[0] != '#' && strings.TrimSpace(token) != "" {
			to = at
		}
	}
	return from, to
}

func commentsIn(text string) (comments []string) {
	for text != "" {
		token := lexeme.FindString(text)
		text = text[len(token):]
		if token[0] == '#' {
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
		column++
		if char == '\n' {
			line++
			column = 1
		}
	}
	d.err = errors.New("its lines end in an unusual way")
	return len(d.text)
}

func (d *document) lineStart(at int) int { return strings.LastIndex(d.text[:at], "\n") + 1 }

func indentOf(line string) string { return line[:len(line)-len(strings.TrimLeft(line, " \t"))] }

func clearStyles(node *yaml.Node) {
	node.Style = 0
	for _, child := range node.Content {
		clearStyles(child)
	}
}

// asYAML turns a JSON value into YAML, in the block or the flow style.
func asYAML(value string, style yaml.Style) string {
	var node yaml.Node
	_ = yaml.Unmarshal([]byte(value), &node) // It is our own JSON.
	clearStyles(&node)
	node.Content[0].Style = style
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	_ = errors.Join(encoder.Encode(&node), encoder.Close()) // A Builder does not fail.
	return strings.TrimSpace(text.String())
}
