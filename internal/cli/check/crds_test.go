package check

import (
	"strings"
	"testing"

	crdcheck "github.com/svm-controller/svm-controller/internal/crds/check"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

func TestExitCode(t *testing.T) {
	for verdicts, want := range map[string][2]int{ // without --allow-unsafe, and with it
		"":                        {0, 0},
		"Fine":                    {0, 0},
		"Unsafe":                  {1, 0},
		"Unknown Fine":            {3, 3},
		"Unknown Unsafe":          {1, 3},
		"Unknown Blocked":         {1, 1},
		"Incompatible":            {1, 1},
		"Unknown:WebhookNotTried": {3, 0},
		"Unknown:unexplained":     {3, 3},
	} {
		var reports []crdcheck.Report
		for word := range strings.FieldsSeq(verdicts) {
			name, reason, _ := strings.Cut(word, ":")
			report := crdcheck.Report{Verdict: verdict.Verdict(name)}
			if reason != "unexplained" {
				report.Findings = []verdict.Finding{{Verdict: report.Verdict, Kind: verdict.Kind(reason)}}
			}
			reports = append(reports, report)
		}
		if got := [2]int{exitCode(reports, false), exitCode(reports, true)}; got != want {
			t.Errorf("%q: got %v, want %v", verdicts, got, want)
		}
	}
}
