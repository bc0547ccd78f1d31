package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"unicode"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"
)

// outputFormat is the value of -o. Its zero value is text for people.
type outputFormat string

func (f *outputFormat) addFlag(cmd *cobra.Command) {
	formats := []string{"json", "yaml"}
	cmd.Flags().VarP(choice{value: (*string)(f), words: formats}, "output", "o", "Print the result as json or yaml.")
	completeWith(cmd, "output", formats...)
}

// result is what a command found. Its JSON form is the stable output.
type result interface {
	writeText(p *page)
}

// print writes a result to standard output.
func (a *app) print(format outputFormat, r result) error {
	if format == "" {
		p := a.newPage(a.Out)
		r.writeText(p)
		_, err := io.WriteString(a.Out, p.String())
		return err
	}
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	data = append(escapeUnprintable(data), '\n')
	if format == "yaml" {
		if data, err = yaml.JSONToYAML(data); err != nil {
			return err
		}
	}
	_, err = a.Out.Write(data)
	return err
}

// escapeUnprintable escapes the controls that JSON allows in a string and a terminal would obey.
func escapeUnprintable(data []byte) []byte {
	escaped := make([]byte, 0, len(data))
	for _, r := range string(data) {
		if r > '~' && r <= 0xFFFF && !unicode.IsPrint(r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, r)
		} else {
			escaped = append(escaped, string(r)...)
		}
	}
	return escaped
}
