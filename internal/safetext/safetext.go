// Package safetext makes text from the cluster safe to show and to store.
package safetext

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Line returns s as one line of printable text. Whatever a terminal would act
// on, such as an escape sequence or a change of direction, is spelt out.
func Line(s string) string {
	var line strings.Builder
	for _, r := range s {
		switch {
		case r == '\n' || r == '\r' || r == '\t':
			line.WriteByte(' ')
		case unicode.IsGraphic(r):
			line.WriteRune(r)
		default:
			line.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return line.String()
}

// Clip returns Line(s), cut to at most limit bytes with "..." marking the cut.
func Clip(s string, limit int) string {
	const mark = "..."
	s = Line(s)
	if len(s) <= limit {
		return s
	}
	end := max(limit-len(mark), 0)
	for end > 0 && !utf8.RuneStart(s[end]) {
		end--
	}
	return s[:end] + mark[:min(limit, len(mark))]
}

// List joins at most limit names, and says how many of the total it leaves out.
func List(names []string, total, limit int) string {
	shown := names[:min(len(names), limit)]
	if more := total - len(shown); more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(shown, ", "), more)
	}
	return strings.Join(shown, ", ")
}

// Counted returns, for example, "1 object" or "2 objects".
func Counted[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
