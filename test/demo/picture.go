package main

import (
	"fmt"
	"html"
	"strings"
)

const (
	pictureColumns = 118
	// These are in pixels, for a font of 13.
	columnWidth, lineHeight, margin = 8, 18, 16

	commandColor, outputColor = "#79c0ff", "#e6edf3"
)

// picture is a terminal's text as SVG. A nil picture takes nothing.
type picture struct {
	// folder is left out of paths, since it is new in each run.
	folder string
	lines  []string
}

func (p *picture) addCommand(text string) {
	if p != nil && len(p.lines) > 0 {
		p.addLine("", outputColor)
	}
	p.add("$ "+text, commandColor)
}

func (p *picture) addOutput(text string) { p.add(text, outputColor) }

func (p *picture) add(text, color string) {
	if p == nil {
		return
	}
	for line := range strings.Lines(strings.ReplaceAll(text, p.folder+"/", "")) {
		line = strings.TrimRight(line, " \n")
		for len(line) > pictureColumns {
			end := strings.LastIndex(line[:pictureColumns], " ")
			if end < pictureColumns/2 {
				end = pictureColumns
			}
			p.addLine(line[:end], color)
			line = "   " + line[end:]
		}
		p.addLine(line, color)
	}
}

func (p *picture) addLine(text, color string) {
	y := margin + lineHeight*(len(p.lines)+1)
	p.lines = append(p.lines, fmt.Sprintf(`<text x="%d" y="%d" fill="%s" xml:space="preserve">%s</text>`, margin, y, color, html.EscapeString(text)))
}

func (p *picture) svg() []byte {
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="monospace" font-size="13">
<rect width="100%%" height="100%%" rx="8" fill="#0d1117"/>
%s
</svg>
`, pictureColumns*columnWidth+2*margin, lineHeight*(len(p.lines)+1)+2*margin, strings.Join(p.lines, "\n"))
}
