package apierror

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/svm-controller/svm-controller/internal/safetext"
)

const (
	maxMessage = 768
	omitted    = "(omitted)"
)

var (
	// Validation quotes the offending value after these words.
	quotesValue = regexp.MustCompile(`(Invalid|Unsupported|Duplicate) value: `)
	// Server-side apply and the decoders print values, or whole objects, to the end of the line.
	dumpsValue = regexp.MustCompile(`(, got |duplicate entries for key |is missing in |error found in #).*`)
)

// Message returns an error's text as one short, printable line, without the
// field values that the API server quotes in it.
func Message(err error) string {
	rest := dumpsValue.ReplaceAllString(err.Error(), "${1}"+omitted)
	var message strings.Builder
	var quoted []string
	for {
		match := quotesValue.FindStringIndex(rest)
		if match == nil {
			break
		}
		message.WriteString(rest[:match[1]] + omitted)
		rest = rest[match[1]:]
		end := valueEnd(rest)
		if strings.HasPrefix(rest, `"`) {
			quoted = append(quoted, rest[:end], omitted)
		}
		rest = rest[end:]
	}
	// A format check repeats the value in its explanation.
	return safetext.Clip(strings.NewReplacer(quoted...).Replace(message.String()+rest), maxMessage)
}

// valueEnd returns the length of the JSON or Go value that starts s, or all of s if it has no end.
func valueEnd(s string) int {
	depth := 0
	for i := 0; i < len(s); i++ {
		switch s[i] {
		case '"':
			literal, err := strconv.QuotedPrefix(s[i:])
			if err != nil {
				return len(s)
			}
			i += len(literal) - 1
		case '{', '[', '(':
			depth++
		case '}', ']', ')':
			if depth--; depth < 0 {
				return i
			}
		case ':', ',':
			if depth == 0 {
				return i
			}
		}
	}
	return len(s)
}
