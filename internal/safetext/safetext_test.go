package safetext

import "testing"

func TestClip(t *testing.T) {
	for in, want := range map[string]string{
		"plain é":        "plain é",
		"a\x1b[2Jb\r\nc": `a\x1b[2Jb  c`,
		"\u009b\u202e":   `\u009b\u202e`,
		"\xff":           "\ufffd",
		"ééééééééééééééééééééééééééééé": "éééééééé...",
	} {
		if got := Clip(in, 20); got != want {
			t.Errorf("Clip(%q) = %q, want %q", in, got, want)
		}
	}
}
