package migrator

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

func TestHowAMigrationEnds(t *testing.T) {
	const counted = "3 objects: 2 rewritten, 1 already current, 0 superseded, 0 deleted"
	dueForTrim := widgetsStoredAs("v1", "v2")
	for name, test := range map[string]struct {
		request Request
		target  target
		finding string
		key     keyconfig.Key
		trim    bool
		message string
		warning string
	}{
		"a built-in resource": {target: secrets("h1"), message: counted},
		"a known key": {
			target: secrets("h1"), key: keyconfig.Key{Provider: "aescbc", Name: "k2"},
			message: counted + "; they are stored under aescbc:k2",
		},
		"one stored version": {target: widgetsStoredAs("v2"), message: counted},
		"an old version":     {target: dueForTrim, trim: true, message: counted + "; storedVersions is now [v2]"},
		"a harmless finding": {target: dueForTrim, finding: FindingMutated, trim: true, message: counted + "; storedVersions is now [v2]"},
		"a dry run": {
			request: Request{DryRun: true}, target: dueForTrim,
			message: "dry run: none of 3 objects would be refused, and nothing was written",
		},
		"some namespaces": {
			request: Request{Namespaces: []string{"ns"}}, target: dueForTrim,
			message: counted, warning: "only some namespaces",
		},
		"a manager needs the old version": {
			target: dueForTrim, finding: FindingOldVersionInUse,
			message: counted + "; storedVersions was not trimmed, since managedFields still need an old version",
			warning: "refusing to trim storedVersions: found (ns/a)",
		},
	} {
		status := Status{Counts: Counts{Total: 3, Rewritten: 2, Current: 1}}
		if test.finding != "" {
			status.Findings = []ObjectReport{newReport("ns/a", test.finding, "found")}
		}
		got := planEnding(test.request, test.target, status, test.key)
		if got.trim != test.trim || got.message != test.message || (got.reason == ReasonDryRunPassed) != test.request.DryRun {
			t.Errorf("%s: %+v", name, got)
		}
		if (got.warning == "") != (test.warning == "") || !strings.Contains(got.warning, test.warning) {
			t.Errorf("%s: the warning is %q, want %q", name, got.warning, test.warning)
		}
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (r roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return r(request) }

func TestTheTrimComesAfterTheRecordAndBetweenTwoAudits(t *testing.T) {
	for name, test := range map[string]struct {
		// The step with this number, counted from 1, gives err.
		failing int
		err     error
		steps   string
		want    string
	}{
		"all goes well":            {steps: "record audit PATCH audit", want: "success"},
		"the record is refused":    {failing: 1, err: apierrors.NewBadRequest("no"), steps: "record", want: "TrimFailed: saving"},
		"the record fails once":    {failing: 1, err: errors.New("busy"), steps: "record record audit PATCH audit", want: "success"},
		"a restore before":         {failing: 2, err: startOver("restored"), steps: "record audit", want: "start over"},
		"a restore after the trim": {failing: 4, err: startOver("restored"), steps: "record audit PATCH audit", want: "start over"},
	} {
		synctest.Test(t, func(t *testing.T) {
			var steps []string
			step := func(name string) error {
				steps = append(steps, name)
				if len(steps) == test.failing {
					return test.err
				}
				return nil
			}
			server := roundTripper(func(request *http.Request) (*http.Response, error) {
				response := httptest.NewRecorder().Result()
				response.Request = request
				return response, step(request.Method)
			})
			client, err := metaclient.New(&rest.Config{Host: "http://api.invalid", Transport: server})
			if err != nil {
				t.Fatal(err)
			}
			f := finisher{
				request:    Request{Record: func(context.Context, Status) error { return step("record") }},
				client:     client,
				stillHolds: func(context.Context, passResult) error { return step("audit") },
				status:     &reporter{publish: func(Status) {}, clock: clock.RealClock{}, status: Status{Checkpoint: "saved"}},
			}
			err = f.finish(t.Context(), widgetsStoredAs("v1", "v2"), passResult{}, assurance.Conclusion{})
			expectEnd(t, name, err, test.want)
			if !slices.Equal(steps, strings.Fields(test.steps)) {
				t.Errorf("%s: the steps are %v, want %s", name, steps, test.steps)
			}
			status := f.status.get()
			if succeeded := status.Reason == ReasonMigrated && status.Checkpoint == ""; succeeded != (err == nil) {
				t.Errorf("%s: the status is %+v", name, status)
			}
		})
	}
}
