package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/svm-controller/svm-controller/internal/cli/cmdline"
	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/internal/verdict"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

func TestExitCodeOfAnError(t *testing.T) {
	input := verdict.InputError{Err: errors.New("no such name")}
	_, refused := migrate.Migration{}.Retry()
	unknown := verdict.Gate{}.Pass("start", verdict.Finding{Verdict: verdict.Unknown})
	unsafe := verdict.Gate{}.Pass("start", verdict.Finding{Verdict: verdict.Unsafe})
	for name, test := range map[string]struct {
		err         error
		interrupted bool
		want        int
	}{
		"none":                    {nil, true, ExitOK},
		"a verdict":               {Exit{Code: ExitFailed}, true, ExitFailed},
		"input":                   {input, false, ExitUsage},
		"input, and a signal":     {errors.Join(input, context.Canceled), true, ExitUsage},
		"refused":                 {refused, false, ExitFailed},
		"a doubt":                 {unknown, false, ExitUnknown},
		"a doubt and a harm":      {errors.Join(unknown, unsafe), false, ExitFailed},
		"any other":               {io.EOF, false, ExitUnknown},
		"any other, and a signal": {io.EOF, true, ExitInterrupted},
	} {
		if got := exitFor(test.err, test.interrupted).Code; got != test.want {
			t.Errorf("%s: got %d, want %d", name, got, test.want)
		}
	}
}

func TestMigrationsExitCode(t *testing.T) {
	for phases, want := range map[string][2]int{ // without a signal, and with one
		"":                  {ExitOK, ExitOK},
		"Succeeded":         {ExitOK, ExitOK},
		"Succeeded Failed":  {ExitFailed, ExitFailed},
		"Failed Suspended":  {ExitFailed, ExitInterrupted},
		"Succeeded Running": {ExitUnknown, ExitInterrupted},
	} {
		var migrations migrate.Migrations
		for phase := range strings.FieldsSeq(phases) {
			migrations = append(migrations, migrate.Migration{StorageVersionMigrationStatus: svmv1.StorageVersionMigrationStatus{Phase: svmv1.Phase(phase)}})
		}
		if got := [2]int{MigrationsExitCode(migrations, false), MigrationsExitCode(migrations, true)}; got != want {
			t.Errorf("%q: got %v, want %v", phases, got, want)
		}
	}
}

func TestRefusalIsPrintedWithItsCommand(t *testing.T) {
	refusal := verdict.Gate{}.Pass("start", verdict.Finding{Message: "v1 is lost", Remedy: verdict.Remedy{Command: []string{"repair", "a b"}}})
	exit := withRemedies(exitFor(fmt.Errorf("widgets: %w", refusal), false), cmdline.Builder{}.InContext("prod").Line)
	const want = "widgets: refusing to start: v1 is lost.\nRun: kubectl svm repair 'a b' --context=prod"
	if exit.Error() != want || exit.Code != ExitUnknown {
		t.Errorf("got %d, %s", exit.Code, exit)
	}
}
