package manifests

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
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
	text := strings.ReplaceAll(strings.ReplaceAll(f.text, "\r\n", "\n"), "\r", "\n")
	for doc := range splitYAML(text) {
		r.chart = chartOf(doc)
		r.charts.Insert(r.chart)
		if line, err := r.parseDocument(f.name, doc); err != nil {
			return fmt.Errorf("%s:%d: %w", f.name, line, err)
		}
	}
	return nil
}

func splitYAML(text string) iter.Seq[document] {
	return func(yield func(document) bool) {
		start, startLine, offset, number := 0, 1, 0, 0
		for line := range strings.Lines(text) {
			number++
			if marker := boundaryAt(line); marker != "" {
				if !yield(document{text: text[start:offset], line: startLine}) {
					return
				}
				start, startLine = offset+len(strings.TrimSuffix(marker, "\n")), number
			}
			offset += len(line)
		}
		yield(document{text: text[start:], line: startLine})
	}
}

func boundaryAt(line string) string {
	if len(line) < len("---") || line[0] == ' ' { // This spares most lines the pattern.
		return ""
	}
	return boundary.FindString(line)
}

// parseDocument returns the line to blame with any error.
func (r *reader) parseDocument(name string, doc document) (int, error) {
	nodes := nodesPerDocument + estimateNodes(doc.text)
	if err := r.used.addDocumentNodes(0, nodes); err != nil {
		return doc.line, err
	}
	values, jsonLine, jsonErr := r.splitJSON(doc)
	if errors.Is(jsonErr, ErrTooLarge) {
		return jsonLine, jsonErr
	} else if jsonErr != nil {
		value, err := r.yamlToJSON(doc, nodes)
		if err != nil {
			if start := strings.TrimSpace(doc.text); strings.HasPrefix(start, "{") && !strings.HasPrefix(start, "{{") && !errors.Is(err, ErrTooLarge) {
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
func (r *reader) splitJSON(doc document) (values []document, line int, err error) {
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
		end := int(decoder.InputOffset())
		values = append(values, document{text: doc.text[end-len(value) : end], line: lineAt(end - len(value))})
		if err := r.used.addDocumentNodes(len(values), 1); err != nil { // No punctuation need come between them.
			return nil, line, err
		}
	}
}

// yamlToJSON converts as kubectl does, after a look at the tree in which aliases are not yet expanded.
func (r *reader) yamlToJSON(doc document, nodes int) (document, error) {
	if len(doc.text) > maxYAMLBytes {
		return document{}, errLongYAML
	}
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
	aliases := aliasMeter{anchors: map[*yamlv3.Node]size{}}
	aliases.measure(top)
	if r.used.bytes += aliases.added.bytes; len(doc.text)+aliases.added.bytes > maxYAMLBytes {
		return document{}, errLongYAML
	}
	if err := r.used.addDocumentNodes(nodes, aliases.added.nodes); err != nil {
		return document{}, err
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
