package plan

import (
	"fmt"
	"strings"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/references"
	"github.com/svm-controller/svm-controller/internal/crds/simulate"
	"github.com/svm-controller/svm-controller/internal/safetext"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// addMove adds the step that takes references to a version, under the CRD that is installed by then.
// It returns the references that still name a version which the release does not serve.
func (p *Plan) addMove(stage int, outdated references.To, release *crdmodel.CRD, version string, under simulate.Server) references.To {
	moved := outdated
	var remaining references.To
	if !crdmodel.From(release).Serves(version) { // It is a bridge's version, so all of them must move again.
		moved = outdated.Except(version)
		remaining = outdated
	}
	var what []string
	if len(moved.Children) > 0 {
		what = append(what, "the ownerReferences of "+safetext.Counted(len(moved.Children), "object"))
	}
	if len(moved.Records) > 0 {
		what = append(what, fmt.Sprintf("%s of Helm (%s)", safetext.Counted(len(moved.Records), "record"), List(moved.Records.Releases())))
	}
	if len(what) > 0 {
		p.add(stage, Step{
			Action:  MoveReferences,
			Changes: fmt.Sprintf("Move %s to %s", strings.Join(what, " and "), version),
			Loses:   unconverted(moved.Records, version, under),
			Move:    references.Move{To: moved, Release: release, Version: version, Convert: under.ManifestsTo(version)},
		})
	}
	return remaining
}

// unconverted returns a finding for each version of the records that needs a webhook which cannot be called.
func unconverted(records references.Records, version string, under simulate.Server) []verdict.Finding {
	var findings []verdict.Finding
	for _, from := range records.Versions() {
		if under.CanConvert() || !under.NeedsWebhook(from, version) {
			continue
		}
		problem := Problem{
			Verdict: verdict.Unsafe,
			Kind:    KindPruned,
			Message: fmt.Sprintf("Helm's records keep the fields of %s, which a rollback would apply to %s, "+
				"unless the conversion webhook can be called", from, version),
			Remedy: "Run this where that webhook can be reached",
		}
		findings = append(findings, problem.Finding())
	}
	return findings
}
