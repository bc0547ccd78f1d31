package manifests

import (
	"errors"
	"fmt"

	"github.com/svm-controller/svm-controller/internal/yamltext"
)

// MaxBytes limits all inputs together, with their YAML aliases expanded.
const MaxBytes = 64 << 20

// A node costs hundreds of bytes once it is parsed, and a schema more, so bytes alone bound neither memory nor time.
const (
	maxNodes         = 2_000_000
	maxDocumentNodes = 400_000
	maxYAMLBytes     = 16 << 20
	// nodesPerDocument stands for the cost of starting a parser.
	nodesPerDocument = 20

	// The API server takes no larger request.
	maxCRDBytes = 3 << 20
	// These count JSON objects, in one CRD and in all.
	maxCRDSchemas = 50_000
	maxSchemas    = 250_000
)

// ErrTooLarge means that the input is past a limit.
var ErrTooLarge = errors.New("the input is too large")

var errLongYAML = tooLarge("the limit for one YAML document is %d MiB, aliases included: split it", maxYAMLBytes>>20)

func tooLarge(format string, limit int) error {
	return fmt.Errorf("%w: "+format, ErrTooLarge, limit)
}

// budget is what has been used of the limits on all inputs together.
type budget struct{ bytes, nodes, schemas int }

func (b *budget) check() error {
	switch {
	case b.bytes > MaxBytes:
		return tooLarge("the limit is %d MiB, YAML aliases included: check it in parts", MaxBytes>>20)
	case b.nodes > maxNodes:
		return tooLarge("the limit is %d nodes, YAML aliases included: check it in parts", maxNodes)
	case b.schemas > maxSchemas:
		return tooLarge("the limit is %d schemas in all CRDs: check it in parts", maxSchemas)
	}
	return nil
}

// addDocumentNodes takes the nodes that a document has so far, and more of them.
func (b *budget) addDocumentNodes(soFar, more int) error {
	b.nodes += more
	if soFar+more > maxDocumentNodes {
		return tooLarge("the limit for one document is %d nodes, YAML aliases included: split it", maxDocumentNodes)
	}
	return b.check()
}

// addAliases takes the bytes and nodes of a document's own text, and what its aliases add to those.
func (b *budget) addAliases(textBytes, textNodes int, added yamltext.Size) error {
	b.bytes += added.Bytes
	if textBytes+added.Bytes > maxYAMLBytes {
		return errLongYAML
	}
	return b.addDocumentNodes(textNodes, added.Nodes)
}

func (b *budget) addCRD(value []byte) error {
	schemas, size := measureJSON(value)
	b.schemas += schemas
	switch {
	case size > maxCRDBytes:
		return tooLarge("the API server takes no CRD of more than %d MiB", maxCRDBytes>>20)
	case schemas > maxCRDSchemas:
		return tooLarge("the limit for one CRD is %d schemas", maxCRDSchemas)
	}
	return b.check()
}

// measureJSON counts, without decoding, the objects in a JSON value and its bytes besides white space.
func measureJSON(value []byte) (objects, size int) {
	inString := false
	for i := 0; i < len(value); i++ {
		char := value[i]
		switch {
		case inString && char == '\\':
			i++
		case char == '"':
			inString = !inString
		case inString:
		case char == '{':
			objects++
		case char <= ' ':
			continue
		}
		size++
	}
	return objects, size
}

// estimateNodes counts, without parsing, the punctuation that begins an entry or a comment. Each makes at most two nodes.
func estimateNodes(text string) (nodes int) {
	for i := range len(text) {
		switch text[i] {
		case ',', ':', '[', '{', '?', '#':
			nodes++
		case '-':
			if i+1 == len(text) || text[i+1] <= ' ' || text[i+1] > '~' { // YAML has line breaks beyond ASCII.
				nodes++
			}
		}
	}
	return nodes
}
