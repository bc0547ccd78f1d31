package cli

import (
	"strconv"

	"github.com/svm-controller/svm-controller/internal/preflight"
)

func (r checkResult) writeText(p *page) {
	var rows [][]string
	for _, crd := range r.CRDs {
		rows = append(rows, []string{crd.Name, string(crd.Verdict), cell(crd.Installed, strconv.Itoa(crd.Objects)), checkSummary(crd)})
	}
	p.table([]string{"CRD", "VERDICT", "OBJECTS", "MEANING"}, rows)
	for _, crd := range r.CRDs {
		if len(crd.Findings) > 0 {
			writeCheckFindings(p, crd)
		}
	}
}

func checkSummary(crd checkedCRD) string {
	if crd.Verdict == preflight.Fine && !crd.Installed {
		return "new in this cluster"
	}
	return map[preflight.Verdict]string{
		preflight.Fine:         "can be applied",
		preflight.Unknown:      "could not be checked",
		preflight.Unsafe:       "objects would become invalid or lose fields",
		preflight.Blocked:      "blocked until migrated",
		preflight.Incompatible: "no migration can help",
	}[crd.Verdict]
}

func writeCheckFindings(p *page, crd checkedCRD) {
	const maxShown = 20
	shade := red
	if crd.Verdict == preflight.Fine || crd.Verdict == preflight.Unknown {
		shade = yellow
	}
	p.blank()
	p.coloredf(shade, "%s: %s", crd.Name, crd.Verdict)
	for _, finding := range crd.Findings[:min(len(crd.Findings), maxShown)] {
		p.linef("  %s", finding.Message)
		if finding.Objects > 0 {
			p.linef("    %s affected: %s", counted(finding.Objects, "object"), examples(finding.Examples, finding.Objects))
		}
	}
	if more := len(crd.Findings) - maxShown; more > 0 {
		p.linef("  and %d more, which -o yaml shows", more)
	}
	if crd.Command != "" {
		p.linef("  To migrate, run:")
		p.command(crd.Command)
	}
}
