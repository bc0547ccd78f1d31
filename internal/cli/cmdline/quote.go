package cmdline

import (
	"fmt"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/svm-controller/svm-controller/internal/safetext"
)

var (
	plainWord     = regexp.MustCompile(`^[\w./-][\w@+=:,./-]*$`)
	flagWithValue = regexp.MustCompile(`(?s)^(--?[\w-]+)=(.*)$`)
)

// quote protects each argument from the shell, and then from the flag's own parser.
func (c commandFlags) quote(args []string) []string {
	words := make([]string, len(args))
	for i, arg := range args {
		parts := flagWithValue.FindStringSubmatch(arg)
		switch {
		case i > 0 && slices.Contains(c.lists, args[i-1]):
			words[i] = shellQuote(csvQuote(arg))
		case parts == nil:
			words[i] = shellQuote(arg)
		case slices.Contains(c.lists, parts[1]):
			words[i] = parts[1] + "=" + shellQuote(csvQuote(parts[2]))
		default:
			words[i] = parts[1] + "=" + shellQuote(parts[2])
		}
	}
	return words
}

// csvQuote keeps a value whole in a flag that takes a list, which pflag reads as a line of CSV.
func csvQuote(value string) string {
	if !strings.ContainsAny(value, ",\"\n") {
		return value
	}
	return doubleQuote(value)
}

func doubleQuote(text string) string {
	return `"` + strings.ReplaceAll(text, `"`, `""`) + `"`
}

func shellQuote(word string) string {
	switch {
	case plainWord.MatchString(word):
		return word
	case runtime.GOOS == "windows":
		return doubleQuote(word)
	case safetext.Line(word) != word:
		return escapeBytes(word)
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// escapeBytes is for a word that a terminal must not be sent as it is.
func escapeBytes(word string) string {
	var quoted strings.Builder
	for _, char := range []byte(word) {
		if char < ' ' || char > '~' || char == '\'' || char == '\\' {
			fmt.Fprintf(&quoted, `\%03o`, char)
		} else {
			quoted.WriteByte(char)
		}
	}
	return "$'" + quoted.String() + "'"
}
