package yamltext

import (
	"fmt"
	"io"
	"strings"
	"testing"

	yaml "go.yaml.in/yaml/v3"
)

func TestNewReader(t *testing.T) {
	for name, saved := range map[string]string{
		"UTF-8":           "a: é",
		"UTF-8 with BOM":  "\uFEFFa: é",
		"UTF-16, Windows": "\xff\xfea\x00:\x00 \x00\xe9\x00",
		"UTF-16, big end": "\xfe\xff\x00a\x00:\x00 \x00\xe9",
	} {
		text, err := io.ReadAll(NewReader(strings.NewReader(saved)))
		if err != nil || string(text) != "a: é" {
			t.Errorf("%s: got %q, %v", name, text, err)
		}
	}
}

func TestMeasure(t *testing.T) {
	nested := "- &a0 [x, x]\n"
	for i := 1; i < 80; i++ {
		nested += fmt.Sprintf("- &a%d [*a%d, *a%[2]d]\n", i, i-1)
	}
	full := Size{Nodes: ceiling, Bytes: ceiling}
	for text, want := range map[string]Expansion{
		"[ab, c]":              {Total: Size{Nodes: 3, Bytes: 3}},
		"[&a [ab, c], *a, *a]": {Total: Size{Nodes: 10, Bytes: 9}, OfAliases: Size{Nodes: 6, Bytes: 6}},
		"&a [*a]":              {Total: Size{Nodes: 1}, Endless: true},
		nested:                 {Total: full, OfAliases: full},
	} {
		var document yaml.Node
		if err := yaml.Unmarshal([]byte(text), &document); err != nil {
			t.Fatal(err)
		}
		if got := Measure(document.Content[0]); got != want {
			t.Errorf("%.30q: got %+v, want %+v", text, got, want)
		}
	}
}
