// Package printer writes results as text, JSON or YAML, and shows progress. Text from the cluster cannot act on the terminal.
package printer

import (
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"

	"golang.org/x/term"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/safetext"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// Printer sends results to Out, and all else to ErrOut.
type Printer struct {
	genericiooptions.IOStreams
	Clock  clock.WithTicker
	Getenv func(name string) string
	// CommandLine builds the commands in a result's text. If it is nil, they have no connection flags.
	CommandLine verdict.CommandLine
	// Verbose, if not nil, has the value of --verbose.
	Verbose *bool
}

// IsVerbose reports whether the user has asked for methods, evidence, and all that is fine.
func (pr Printer) IsVerbose() bool { return pr.Verbose != nil && *pr.Verbose }

// Result is what a command found. Its JSON form is released output, so it holds no struct of an operation.
type Result interface{ WriteText(p *Page) }

// Print writes a result as "json" or "yaml", or without a format as text for people.
func (pr Printer) Print(format string, r Result) error {
	if format == "" {
		p := pr.newPage(pr.Out)
		p.commandLine = pr.CommandLine
		p.Verbose = pr.IsVerbose()
		r.WriteText(p)
		_, err := io.WriteString(pr.Out, p.text.String())
		return err
	}
	data, err := toJSON(r)
	if err == nil && format == "yaml" {
		data, err = toYAML(data)
	}
	if err == nil {
		_, err = pr.Out.Write(data)
	}
	return err
}

// Note writes a line of progress.
func (pr Printer) Note(text string) { fmt.Fprintln(pr.ErrOut, safetext.Line(text)) }

// Warn writes a warning that is no part of the result.
func (pr Printer) Warn(text string) { pr.Note("warning: " + text) }

// Error keeps the line breaks of a message, indented so that no line can pass for one of ours.
func (pr Printer) Error(err error) {
	lines := strings.Split(strings.TrimSpace(err.Error()), "\n")
	for i, line := range lines {
		lines[i] = safetext.Line(strings.TrimSpace(line))
	}
	if err.Error() != "" {
		fmt.Fprintf(pr.ErrOut, "error: %s\n", strings.Join(lines, "\n  "))
	}
}

// newPage gives the page a size only if w is a terminal that can move its cursor.
func (pr Printer) newPage(w io.Writer) *Page {
	file, ok := w.(*os.File)
	oldWindowsConsole := runtime.GOOS == "windows" && pr.Getenv("WT_SESSION") == "" && pr.Getenv("TERM") == ""
	if !ok || oldWindowsConsole || pr.Getenv("TERM") == "dumb" {
		return &Page{}
	}
	width, height, err := term.GetSize(int(file.Fd()))
	if err != nil {
		return &Page{}
	}
	return &Page{width: width, height: height, colored: width > 0 && pr.Getenv("NO_COLOR") == ""}
}
