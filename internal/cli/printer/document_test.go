package printer

import (
	"slices"
	"strings"
	"testing"

	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/yaml"
)

type texts struct {
	Texts []string `json:"texts"`
}

func (texts) WriteText(*Page) {}

func TestDocumentsEscapeControlsAndKeepTheirValue(t *testing.T) {
	want := texts{[]string{hostile, "plain\u202eexe", "two\nlines\u2066", `back\` + "\u200b", "no", "007", "ünïcode"}}
	for _, format := range []string{"json", "yaml"} {
		streams, _, out, _ := genericiooptions.NewTestIOStreams()
		if err := (Printer{IOStreams: streams}).Print(format, want); err != nil {
			t.Fatal(err)
		}
		if strings.ContainsAny(out.String(), "\x1b\a\u009b\u202e\u2066\u200b") {
			t.Errorf("%s has a control character: %q", format, out)
		}
		var got texts
		if err := yaml.Unmarshal(out.Bytes(), &got); err != nil || !slices.Equal(got.Texts, want.Texts) {
			t.Errorf("%s reads back as %q, %v", format, got.Texts, err)
		}
	}
}
