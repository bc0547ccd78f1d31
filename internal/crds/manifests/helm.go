package manifests

import "regexp"

// ChartPart is the part of a chart that a manifest is in. It decides what Helm does with it.
type ChartPart string

const (
	// InTemplates is installed, upgraded and deleted with the Helm release.
	InTemplates ChartPart = "templates"
	// InCRDs is created by helm install. helm upgrade neither changes nor deletes it.
	InCRDs ChartPart = "crds"
	// InHooks is a template with the hook annotation. It is no part of the Helm release's manifest.
	InHooks ChartPart = "hooks"
)

const hookAnnotation = "helm.sh/hook"

// sourceComment is what helm template writes above each document of a chart, or of one of its subcharts.
var sourceComment = regexp.MustCompile(`\A\s*# Source: ([^/\s]+)/(?:charts/[^/\s]+/)*(templates|crds)/`)

// originOf returns the chart that a document is from, given that of the document before it.
func originOf(doc document, previous Origin) Origin {
	match := sourceComment.FindStringSubmatch(doc.text)
	switch {
	case match != nil:
		return Origin{Chart: match[1], Part: ChartPart(match[2])}
	case previous.Part == InCRDs: // Helm copies those files whole, under one comment.
		return previous
	}
	return Origin{}
}
