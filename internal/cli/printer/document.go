package printer

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"unicode"

	yamlv3 "go.yaml.in/yaml/v3"
	"sigs.k8s.io/yaml"
)

func toJSON(r Result) ([]byte, error) {
	data, err := json.MarshalIndent(r, "", "  ")
	return append(escapeUnprintable(data), '\n'), err
}

func toYAML(jsonData []byte) ([]byte, error) {
	data, err := yaml.JSONToYAML(jsonData)
	if err != nil || !bytes.ContainsFunc(data, isUnprintable) {
		return data, err
	}
	// The library leaves invisible characters, such as a right-to-left override, as they are. YAML can escape them only
	// between double quotes, and the value must stay exact.
	var document yamlv3.Node
	if err := yamlv3.Unmarshal(data, &document); err != nil {
		return nil, err
	}
	quoteUnprintable(&document)
	var quoted bytes.Buffer
	encoder := yamlv3.NewEncoder(&quoted)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	err = encoder.Encode(&document)
	return escapeUnprintable(quoted.Bytes()), err
}

func quoteUnprintable(node *yamlv3.Node) {
	if strings.ContainsFunc(node.Value, isUnprintable) {
		node.Style = yamlv3.DoubleQuotedStyle
	}
	for _, child := range node.Content {
		quoteUnprintable(child)
	}
}

// isUnprintable finds the controls that JSON and YAML allow in a string and a terminal would obey.
func isUnprintable(r rune) bool { return r > '~' && r <= 0xFFFF && !unicode.IsPrint(r) }

func escapeUnprintable(data []byte) []byte {
	escaped := make([]byte, 0, len(data))
	for _, r := range string(data) {
		if isUnprintable(r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, r)
		} else {
			escaped = append(escaped, string(r)...)
		}
	}
	return escaped
}
