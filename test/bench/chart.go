package main

import (
	"fmt"
	"html"
	"strings"
)

const (
	chartWidth = 760
	margin     = 16
	barsLeft   = 250
	longestBar = 430
	lineHeight = 22
)

// chart draws the median times as bars, each case on a scale of its own.
func (r results) chart() string {
	var body strings.Builder
	y := margin + lineHeight/2
	fmt.Fprintf(&body, `<text x="%d" y="%d" fill="#59636e">Time to migrate. Shorter is better; each case has its own scale.</text>`+"\n", margin, y)
	for _, result := range r.inOrder() {
		if !result.Chart {
			continue
		}
		y += lineHeight * 3 / 2
		fmt.Fprintf(&body, `<text x="%d" y="%d" font-weight="bold">%s</text>`+"\n", margin, y, html.EscapeString(result.Title))
		var longest float64
		for _, t := range result.Timings {
			longest = max(longest, median(t.Seconds))
		}
		for _, t := range result.Timings {
			y += lineHeight
			colour := "#afb8c1"
			if strings.HasPrefix(t.Name, controllerName) {
				colour = "#326ce5"
			}
			width := max(1, int(longestBar*median(t.Seconds)/longest))
			fmt.Fprintf(&body, `<text x="%d" y="%d" text-anchor="end">%s</text>`, barsLeft-8, y, html.EscapeString(t.Name))
			fmt.Fprintf(&body, `<rect x="%d" y="%d" width="%d" height="16" rx="2" fill="%s"/>`, barsLeft, y-13, width, colour)
			fmt.Fprintf(&body, `<text x="%d" y="%d">%.1f s</text>`+"\n", barsLeft+width+6, y, median(t.Seconds))
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="100%%" height="100%%" fill="#fff"/>
%[3]s</svg>
`, chartWidth, y+margin, body.String())
}
