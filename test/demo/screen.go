package main

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/term"
)

const (
	indent   = "     "
	barWidth = 30

	bold      = "\x1b[1m"
	cyan      = "\x1b[36m"
	green     = "\x1b[32m"
	reset     = "\x1b[0m"
	clearLine = "\r\x1b[K"
)

// screen uses colour and redraws on a terminal, and prints plain lines anywhere else.
type screen struct {
	out              *os.File
	terminal, colour bool
	lastProgress     string
	// picture, if not nil, is given all that is printed.
	picture *picture
}

func newScreen(out *os.File) *screen {
	terminal := term.IsTerminal(int(out.Fd())) && os.Getenv("TERM") != "dumb"
	return &screen{out: out, terminal: terminal, colour: terminal && os.Getenv("NO_COLOR") == ""}
}

func (s *screen) paint(style, text string) string {
	if !s.colour {
		return text
	}
	return style + text + reset
}

func (s *screen) heading(text string) { fmt.Fprintf(s.out, "\n%s\n", s.paint(bold, text)) }

func (s *screen) command(text string) {
	s.picture.addCommand(text)
	s.write(s.paint(cyan, "$ "+text))
}

func (s *screen) print(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	s.picture.addOutput(text)
	s.write(text)
}

func (s *screen) write(text string) {
	for line := range strings.Lines(text) {
		fmt.Fprintln(s.out, strings.TrimRight(indent+line, " \n"))
	}
}

func (s *screen) progress(done, total int64, activity string) {
	filled := int(barWidth * done / max(total, 1))
	line := fmt.Sprintf("%s%s %d/%d  %s", s.paint(green, strings.Repeat("█", filled)), strings.Repeat("░", barWidth-filled), done, total, activity)
	switch {
	case s.terminal:
		fmt.Fprint(s.out, clearLine+indent+line)
	case line != s.lastProgress:
		s.print("%s", line)
	}
	s.lastProgress = line
}

func (s *screen) endProgress() {
	if s.terminal {
		fmt.Fprintln(s.out)
	}
}
