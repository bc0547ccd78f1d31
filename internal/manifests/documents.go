package manifests

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	yamlv3 "go.yaml.in/yaml/v3"
	"sigs.k8s.io/yaml"
)

// document is one YAML document or JSON value, and the line on which its text starts.
type document struct {
	text string
	line int
}

var (
	boundary      = regexp.MustCompile(`^\x{FEFF}?(?:---(?:\s|$)|\.\.\.(?:\s|$)|%YAML .*)`)
	yamlErrorLine = regexp.MustCompile(`(?s)^yaml: line (\d+): (.*)`)
)

func (r *reader) parse(f file) error {
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(f.text)
	for _, doc := range splitYAML(text) {
		if line, err := r.parseDocument(f.name, doc); err != nil {
			return fmt.Errorf("%s:%d: %w", f.name, line, err)
		}
	}
	return nil
}

func splitYAML(text string) []document {
	var docs []document
	start, startLine, offset, number := 0, 1, 0, 0
	for line := range strings.Lines(text) {
		number++
		if marker := boundary.FindString(line); marker != "" {
			docs = append(docs, document{text: text[start:offset], line: startLine})
			start, startLine = offset+len(strings.TrimSuffix(marker, "\n")), number
		}
		offset += len(line)
	}
	return append(docs, document{text: text[start:], line: startLine})
}

// parseDocument returns the line to blame with any error.
func (r *reader) parseDocument(name string, doc document) (int, error) {
	values, jsonLine, jsonErr := splitJSON(doc)
	if jsonErr != nil {
		value, err := r.yamlToJSON(doc)
		if err != nil {
			if start := strings.TrimSpace(doc.text); strings.HasPrefix(start, "{") && !strings.HasPrefix(start, "{{") {
				return jsonLine, jsonErr
			}
			return locate(doc, err)
		}
		values = []document{value}
	}
	for _, value := range values {
		if err := r.collect([]byte(value.text), fmt.Sprintf("%s:%d", name, value.line), "", 0); err != nil {
			return value.line, err
		}
	}
	return 0, nil
}

// splitJSON reads JSON values that follow each other, as jq prints them.
func splitJSON(doc document) (values []document, line int, err error) {
	decoder := json.NewDecoder(strings.NewReader(doc.text))
	line, counted := doc.line, 0
	lineAt := func(offset int) int {
		offset = max(counted, min(offset, len(doc.text)))
		line += strings.Count(doc.text[counted:offset], "\n")
		counted = offset
		return line
	}
	for {
		var value json.RawMessage
		err := decoder.Decode(&value)
		if errors.Is(err, io.EOF) {
			return values, 0, nil
		}
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return nil, lineAt(int(syntax.Offset) - 1), err
		}
		if err != nil {
			return nil, lineAt(len(doc.text)), fmt.Errorf("the JSON is cut short: %w", err)
		}
		values = append(values, document{text: string(value), line: lineAt(int(decoder.InputOffset()) - len(value))})
	}
}

// yamlToJSON converts as kubectl does, after a look at the tree in which aliases are not yet expanded.
func (r *reader) yamlToJSON(doc document) (document, error) {
	var root, more yamlv3.Node
	decoder := yamlv3.NewDecoder(strings.NewReader(doc.text))
	if err := decoder.Decode(&root); errors.Is(err, io.EOF) {
		return document{text: "null"}, nil
	} else if err != nil {
		return document{}, err
	}
	// The converter would silently drop whatever follows the first value.
	if err := decoder.Decode(&more); !errors.Is(err, io.EOF) {
		return document{}, errors.Join(err, errors.New("more follows the end of the document: check its indentation"))
	}
	top := root.Content[0]
	if err := refuseRepeatedKeys(top); err != nil {
		return document{}, err
	}
	r.measure(top, map[*yamlv3.Node]int{})
	if r.bytesLeft < 0 {
		return document{}, ErrTooLarge
	}
	data, err := yaml.YAMLToJSON([]byte(doc.text))
	return document{text: string(data), line: doc.line + top.Line - 1}, err
}

// refuseRepeatedKeys catches files that were joined without a separator, where the last object would hide the others.
func refuseRepeatedKeys(top *yamlv3.Node) error {
	seen := map[string]bool{}
	for i := 0; top.Kind == yamlv3.MappingNode && i < len(top.Content); i += 2 {
		key := top.Content[i]
		if seen[key.Value] {
			return fmt.Errorf("yaml: line %d: %q appears twice in one document: put a --- line between objects", key.Line, key.Value)
		}
		seen[key.Value] = true
	}
	return nil
}

// measure returns the expanded size of node, and takes what its aliases add from the bytes that are left.
func (r *reader) measure(node *yamlv3.Node, anchors map[*yamlv3.Node]int) int {
	const costOfNode = 8
	if r.bytesLeft < 0 {
		return 0
	}
	if node.Kind == yamlv3.AliasNode {
		r.bytesLeft -= anchors[node.Alias]
		return anchors[node.Alias]
	}
	size := costOfNode + len(node.Value)
	for _, child := range node.Content {
		size += r.measure(child, anchors)
	}
	if node.Anchor != "" {
		anchors[node] = size
	}
	return size
}

// locate turns the parser's line in the document into a line in the file.
func locate(doc document, err error) (int, error) {
	match := yamlErrorLine.FindStringSubmatch(err.Error())
	if match == nil {
		return doc.line, err
	}
	line, _ := strconv.Atoi(match[1])
	cause := match[2]
	if strings.Contains(doc.text, "{{") {
		cause += " (if this is a template, pipe the output of helm template instead)"
	}
	return doc.line + line - 1, errors.New(cause)
}
