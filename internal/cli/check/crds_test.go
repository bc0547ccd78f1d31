package check

import (
	"strings"
	"testing"

	"github.com/svm-controller/svm-controller/internal/preflight"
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
		var reports []preflight.Report
		for verdict := range strings.FieldsSeq(verdicts) {
			verdict, reason, _ := strings.Cut(verdict, ":")
			report := preflight.Report{Verdict: preflight.Verdict(verdict)}
			if reason != "unexplained" {
				report.Findings = []preflight.Finding{{Verdict: report.Verdict, Reason: reason}}
			}
			reports = append(reports, report)
		}
		if got := [2]int{exitCode(reports, false), exitCode(reports, true)}; got != want {
			t.Errorf("%q: got %v, want %v", verdicts, got, want)
		}
	}
}
