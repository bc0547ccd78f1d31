package trigger

import (
	"errors"
	"strings"
	"testing"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
)

func TestPatterns(t *testing.T) {
	for _, test := range []struct {
		pattern, resource string
		want              bool
	}{
		{"*", widgets, true},
		{"*.*", "secrets", true},
		{"*.", "secrets", true},
		{"*.", "deployments.apps", false},
		{" Secrets", "secrets", true},
		{"secrets", "secrets.example.com", false},
		{"*.example.com", "widgets.a.example.com", true},
		{"*.example.com", "widgets.notexample.com", false},
	} {
		included, excluded := Options{Include: []string{test.pattern}}, Options{Include: []string{"*"}, Exclude: []string{test.pattern}}
		if included.selects(test.resource) != test.want || excluded.selects(test.resource) == test.want {
			t.Errorf("%q matching %s: want %t", test.pattern, test.resource, test.want)
		}
	}
}

func TestValidateNamesEveryProblem(t *testing.T) {
	if problems := NewOptions().Validate(); len(problems) > 0 {
		t.Errorf("the defaults: %v", problems)
	}
	bad := Options{Exclude: []string{"[a", "apps/v1"}, MaxBackoff: -1, Retention: -1}
	got := errors.Join(bad.Validate()...).Error()
	for _, want := range []string{`"[a"`, `"apps/v1"`, "-include needs", "-poll-period must", "-backoff must", "-max-backoff (", "-retention must"} {
		if !strings.Contains(got, want) {
			t.Errorf("no %s in:\n%s", want, got)
		}
	}
}

func TestBackoffIsCapped(t *testing.T) {
	if got := NewOptions().backoff(1_000_000); got != 6*time.Hour {
		t.Errorf("got %s", got)
	}
}

func TestOptOutAnnotation(t *testing.T) {
	for value, want := range map[string]bool{"false": true, "False ": true, "no": true, "": true, "true": false} {
		crd := &apiextensionsv1.CustomResourceDefinition{}
		crd.Annotations = map[string]string{OptOutAnnotation: value}
		if got := factsOf(crd).optedOut; got != want {
			t.Errorf("%q: opted out is %t", value, got)
		}
	}
}

func TestDamagedRecordIsRefused(t *testing.T) {
	for _, text := range []string{"", "{}", `{"version":1`, `{"version":1,"started":[]}`, `{"version":2}`} {
		if _, err := parseRecord(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}
