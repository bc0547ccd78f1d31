package manifests

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"

	yamlv3 "go.yaml.in/yaml/v3"
	"sigs.k8s.io/yaml"

	"github.com/svm-controller/svm-controller/internal/yamltext"
)

// document is one YAML document or JSON value, and the line on which its text starts.
type document struct {
	text string
	line int
}

// lineError is an error at a line of a file.
type lineError struct {
	line  int
	cause error
}

var (
	boundary      = regexp.MustCompile(`^\x{FEFF}?(?:---(?:\s|$)|\.\.\.(?:\s|$)|%YAML .*)`)
	yamlErrorLine = regexp.MustCompile(`(?s)^yaml: line (\d+): (.*)`)
)

func (r *reader) parse(input file) error {
	at := func(line int) string { return fmt.Sprintf("%s:%d", input.name, line) }
	r.origin = Origin{}
	for doc := range splitYAML(input.text) {
		r.origin = originOf(doc, r.origin)
		r.charts.Insert(r.origin.Chart)
		values, failure := r.toJSON(doc)
		if failure != nil {
			return fmt.Errorf("%s: %w", at(failure.line), failure.cause)
		}
		for _, value := range values {
			if err := r.collect([]byte(value.text), at(value.line), "", 0); err != nil {
				return fmt.Errorf("%s: %w", at(value.line), err)
			}
		}
	}
	return nil
}

// splitYAML finds the documents without parsing them, so that each can be held to the limits first.
func splitYAML(text string) iter.Seq[document] {
	return func(yield func(document) bool) {
		start, startLine := 0, 1
		offset, number := 0, 0
		for line := range strings.Lines(text) {
			number++
			if marker := boundaryAt(line); marker != "" {
				if !yield(document{text: text[start:offset], line: startLine}) {
					return
				}
				start = offset + len(strings.TrimSuffix(marker, "\n"))
				startLine = number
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

// toJSON returns the values of a document. What is JSON already is not given to the YAML parser, which refuses
// some of JSON's escapes, and values that follow each other as jq prints them.
//
// apimachinery's YAMLOrJSONDecoder will not do: it expands aliases before they can be measured, and gives no lines.
func (r *reader) toJSON(doc document) ([]document, *lineError) {
	nodes := nodesPerDocument + estimateNodes(doc.text)
	if err := r.used.addDocumentNodes(0, nodes); err != nil {
		return nil, &lineError{line: doc.line, cause: err}
	}
	values, isJSON := splitJSON(doc)
	if !isJSON {
		return r.yamlToJSON(doc, nodes)
	}
	// No punctuation need come between JSON values, so the estimate can miss them.
	if err := r.used.addDocumentNodes(0, len(values)); err != nil {
		return nil, &lineError{line: doc.line, cause: err}
	}
	return values, nil
}

// splitJSON stops once there are more values than a document may have.
func splitJSON(doc document) (values []document, isJSON bool) {
	decoder := json.NewDecoder(strings.NewReader(doc.text))
	line, previousStart := doc.line, 0
	for len(values) <= maxDocumentNodes {
		var value json.RawMessage
		if err := decoder.Decode(&value); err != nil {
			return values, errors.Is(err, io.EOF)
		}
		end := int(decoder.InputOffset())
		start := end - len(value)
		line += strings.Count(doc.text[previousStart:start], "\n")
		previousStart = start
		values = append(values, document{text: doc.text[start:end], line: line})
	}
	return values, true
}

// yamlToJSON converts as kubectl does, after a look at the tree in which aliases are not yet expanded.
func (r *reader) yamlToJSON(doc document, nodes int) ([]document, *lineError) {
	top, err := parseTree(doc.text)
	if top != nil { // The limits come first, since kustomize may take a document that is refused below.
		if err := r.used.addAliases(len(doc.text), nodes, yamltext.Measure(top).OfAliases); err != nil {
			return nil, &lineError{line: doc.line, cause: err}
		}
	}
	if err != nil {
		return nil, locate(doc, err)
	}
	if top == nil {
		return nil, nil
	}
	if key := repeatedKey(top); key != nil {
		cause := fmt.Errorf("%q appears twice in one document: put a --- line between objects", key.Value)
		return nil, &lineError{line: doc.line + key.Line - 1, cause: cause}
	}
	data, err := yaml.YAMLToJSON([]byte(doc.text))
	if err != nil {
		return nil, locate(doc, err)
	}
	return []document{{text: string(data), line: doc.line + top.Line - 1}}, nil
}

// parseTree returns the first value, even beside an error. It is nil for a document that has only comments.
func parseTree(text string) (*yamlv3.Node, error) {
	if len(text) > maxYAMLBytes {
		return nil, errLongYAML
	}
	var root, more yamlv3.Node
	decoder := yamlv3.NewDecoder(strings.NewReader(text))
	err := decoder.Decode(&root)
	if errors.Is(err, io.EOF) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	// The converter would silently drop whatever follows the first value.
	if err := decoder.Decode(&more); !errors.Is(err, io.EOF) {
		return root.Content[0], errors.Join(err, errors.New("more follows the end of the document: check its indentation"))
	}
	return root.Content[0], nil
}

// repeatedKey catches files that were joined without a separator, where the last object would hide the others.
func repeatedKey(top *yamlv3.Node) *yamlv3.Node {
	if top.Kind != yamlv3.MappingNode {
		return nil
	}
	seen := map[string]bool{}
	for pair := range slices.Chunk(top.Content, 2) {
		key := pair[0]
		if seen[key.Value] {
			return key
		}
		seen[key.Value] = true
	}
	return nil
}

// locate turns the parser's line in the document into a line in the file.
func locate(doc document, err error) *lineError {
	match := yamlErrorLine.FindStringSubmatch(err.Error())
	if match == nil {
		return &lineError{line: doc.line, cause: err}
	}
	line, _ := strconv.Atoi(match[1]) // It is all digits.
	cause := match[2]
	if strings.Contains(doc.text, "{{") {
		cause += " (if this is a template, pipe the output of helm template instead)"
	}
	return &lineError{line: doc.line + line - 1, cause: errors.New(cause)}
}
