package trigger

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/pkg/migrator"
)

func TestAKeyCheckWaitsOnlyForServersThatDisagree(t *testing.T) {
	disagree := migrator.ErrServersDisagree
	for name, test := range map[string]struct {
		errs    []error
		takes   time.Duration
		current bool
	}{
		"an answer":        {current: true},
		"they agree later": {errs: []error{disagree, disagree}, takes: 2 * time.Minute, current: true},
		"a failure":        {errs: []error{errors.New("forbidden")}},
	} {
		synctest.Test(t, func(t *testing.T) {
			calls := 0
			checks := newKeyChecks(func(context.Context, schema.GroupResource) (migrator.KeyUsage, error) {
				calls++
				if calls <= len(test.errs) {
					return migrator.KeyUsage{}, test.errs[calls-1]
				}
				return migrator.KeyUsage{Current: true}, nil
			}, clock.RealClock{}, time.Minute)
			defer checks.forget()

			began := time.Now()
			checks.keepOnly(t.Context(), []string{"secrets"})
			<-checks.finished
			usage, checked := checks.results()["secrets"]
			if !checked || usage.Current != test.current || time.Since(began) != test.takes {
				t.Errorf("%s: checked %t, current %t, after %s", name, checked, usage.Current, time.Since(began))
			}
		})
	}
}
