package manifests

import "regexp"

// templateComment is what helm template writes above each document that comes from a chart's templates, or a subchart's.
var templateComment = regexp.MustCompile(`\A\s*# Source: ([^/\s]+)/(?:charts/[^/\s]+/)*templates/`)

// chartOf returns the chart whose templates gave a document, or "".
func chartOf(doc document) string {
	match := templateComment.FindStringSubmatch(doc.text)
	if match == nil {
		return ""
	}
	return match[1]
}
